import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".*/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-eval": "error", "no-implied-eval": "error", "prefer-const": "error" } },
  { files: ["psychexp/**", "benchmarks/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
