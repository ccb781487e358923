import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/.venv/"] },
  js.configs.recommended,
  { ignores: ["data/script/"], languageOptions: { globals: globals.node } },
];
