// Gathers the TODO comments under src into TODO.md. `fs` is the MCP filesystem server.
const found = await fs.searchFiles({ path: "src", pattern: "**/*.rs" });
const paths = found.content.split("\n");

const todos = await Promise.all(
  paths.map(async (path) => {
    const { content } = await fs.readTextFile({ path });
    const name = path.slice(path.lastIndexOf("/src/") + 5);
    return content.split("\n").flatMap((line, at) => (line.includes("TODO") ? [`- ${name}:${at + 1} ${line.trim()}`] : []));
  }),
);

await evokore.claimAcquire({ resource: "TODO.md", reason: "listing what is left" });
await fs.writeFile({ path: "TODO.md", content: todos.flat().join("\n") });
await evokore.claimRelease({ resource: "TODO.md" });
await evokore.memoryStore({ key: "todo-list", value: `TODO.md lists the ${todos.flat().length} TODO comments in src` });

return { files: paths.length, todos: todos.flat().length };
