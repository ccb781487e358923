import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/.venv/"] },
  js.configs.recommended,
  { ignores: ["data/script/", "data/dashboard/"], languageOptions: { globals: globals.node } },
  { files: ["data/{dashboard,wiki}/*.js"], languageOptions: { globals: globals.browser } },
];
