// What a program sees: `tools`, `text` and `image`. This evaluates to the controls that worker.py holds.
//
// A program may overwrite any built-in. So whatever runs after it has started uses only functions that were taken
// beforehand, strings, and objects without a prototype.
((limits, setClock) => {
  "use strict";
  const { Promise, Proxy, RangeError, String, TypeError } = globalThis;
  const { parse, stringify } = JSON;
  const { defineProperty, setPrototypeOf } = Object;
  const AsyncFunction = (async () => {}).constructor;
  const charCodeAt = Function.prototype.call.bind(String.prototype.charCodeAt);
  const slice = Function.prototype.call.bind(String.prototype.slice);

  for (const name of ["console", "WebAssembly", "Atomics", "SharedArrayBuffer"]) delete globalThis[name];

  let batch = "";
  let waiting = { __proto__: null, length: 0 };
  let calls = 0;
  let characters = 0;
  let result = null;
  let ending = null;

  // The worker shares this memory, so it learns why a program must stop even if the program catches the error and spins.
  const ALARM_LENGTH = 256;
  const alarm = new Uint16Array(ALARM_LENGTH);

  function halt(reason) {
    if (!alarm[0]) for (let i = 0; i < reason.length && i < ALARM_LENGTH; i++) alarm[i] = charCodeAt(reason, i);
    throw new RangeError("The program was stopped");
  }

  function counted(text) {
    if ((characters += text.length) > limits.characters) halt("characters");
    return text;
  }

  function tool(name, custom) {
    return (input) => {
      if (custom && typeof input !== "string") throw new TypeError(`tools.${name} takes one string`);
      const sent = counted(custom ? input : (stringify(input) ?? "{}"));
      if (++calls > limits.calls) halt("calls");
      return new Promise((resolve) => {
        batch += `${batch && ","}[${stringify(name)},${stringify(sent)}]`;
        waiting[waiting.length++] = resolve;
      });
    };
  }

  // Every name beneath `path`, apart from those that JavaScript itself looks for, is a tool that we cannot run.
  function unsupported(path, target, absent) {
    return new Proxy(target, {
      __proto__: null,
      apply: () => halt(`unsupported ${path}`),
      get: (_, name) =>
        typeof name !== "string" || name in target || name in absent
          ? target[name]
          : unsupported(`${path}.${name}`, () => {}, absent),
    });
  }

  globalThis.text = (value) => {
    const line = String(typeof value === "object" ? stringify(value) : value);
    result = result === null ? counted(line) : result + counted(`\n${line}`);
  };
  globalThis.image = () => {};

  function described(error) {
    try {
      const stack = error?.stack;
      const plain = typeof error === "object" && typeof stack !== "string";
      const message = slice(String(plain ? stringify(error) : error), 0, 2000);
      return `"error":${stringify(message)},"stack":${stringify(typeof stack === "string" ? slice(stack, -4000) : "")}`;
    } catch {
      return '"error":"a value that cannot be shown","stack":""';
    }
  }

  async function run(code) {
    try {
      // The constructor parses the body by itself, so no code can close the function and carry on outside it.
      const program = new AsyncFunction(`"use strict";${code}\n//# sourceURL=program.js`);
      // With a constructor of its own, a promise is awaited without a look at Promise.prototype.
      await defineProperty(program(), "constructor", { __proto__: null, value: Promise });
      ending = `"result":${stringify(result ?? "")}`;
    } catch (error) {
      ending = described(error);
    }
  }

  return {
    __proto__: null,
    alarm: alarm.buffer,
    start(json) {
      const { code, now, runnable, declared, others } = parse(json);
      setClock(now);
      const tools = Object.fromEntries(runnable.map(([name, kind]) => [name, tool(name, kind === "custom")]));
      if (others.length) {
        const absent = Object.fromEntries(["then", "toJSON", ...declared].map((name) => [name, true]));
        setPrototypeOf(tools, unsupported("tools", {}, setPrototypeOf(absent, null)));
        for (const name of others) tools[name] = unsupported(`tools.${name}`, () => {}, absent);
      }
      globalThis.tools = tools;
      run(code);
    },
    resume(json) {
      const outputs = parse(json);
      const resolvers = waiting;
      batch = "";
      waiting = { __proto__: null, length: 0 };
      for (let i = 0; i < resolvers.length; i++) (0, resolvers[i])(outputs[i]);
    },
    report: () => `{${ending ?? `"calls":[${batch}]`}}`,
  };
})
