// Compiles each WGSL file in a folder with Tint, Chrome's compiler, which holds shaders to the standard's rules on
// uniform control flow. Usage: node check_tint.mjs NPM_FOLDER SHADER_FOLDER

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [packages, folder] = process.argv.slice(2);
const { create } = await import(pathToFileURL(join(packages, "node_modules/webgpu/index.js")));
// Dawn's null back end needs no driver. It lives only as long as this object does.
globalThis.dawn = create(["backend=null"]);
const adapter = await globalThis.dawn.requestAdapter();
const device = await adapter.requestDevice({ requiredFeatures: ["subgroups"] });

async function complaints(code) {
  device.pushErrorScope("validation");
  // The standard wants this line, and naga rejects it.
  const enable = /\bsubgroup[A-Z]\w*\(/.test(code) ? "enable subgroups;" : "";
  const { messages } = await device.createShaderModule({ code: enable + code }).getCompilationInfo();
  await device.popErrorScope();
  return messages.map((it) => `line ${it.lineNum}: ${it.message}`);
}

const varying = "var<private> go: bool; @compute @workgroup_size(8) fn main() { if go { workgroupBarrier(); } }";
if (!(await complaints(varying)).join().includes("uniform")) {
  throw new Error("Tint accepts a barrier in varying control flow, so this check shows nothing");
}

// Cooperative matrices are an extension of wgpu's own.
const names = readdirSync(folder).filter((name) => name.endsWith(".wgsl") && !name.includes("-matrix-"));
let refused = 0;
for (const name of names) {
  const found = await complaints(readFileSync(join(folder, name), "utf8"));
  found.forEach((complaint) => console.error(`${name}, ${complaint}`));
  refused += Number(found.length > 0);
}
console.log(`Tint accepts ${names.length - refused} of ${names.length} shaders without a warning.`);
process.exit(refused > 0 || names.length === 0 ? 1 : 0);
