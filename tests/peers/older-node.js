// The conformance suite imports `fs.globSync`, which came with Node 22, for a command that is not run here.
import fs from "node:fs";
import { register } from "node:module";

if (!fs.globSync) {
  const fsWithGlob = "data:text/javascript,export * from 'node:fs'; export { default } from 'node:fs'; export const globSync = undefined;";
  const hook = `export const resolve = (name, context, next) => name === "fs" ? { url: ${JSON.stringify(fsWithGlob)}, shortCircuit: true } : next(name, context);`;
  register(`data:text/javascript,${encodeURIComponent(hook)}`);
}
