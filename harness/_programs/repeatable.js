// Takes the clock, chance and the garbage collector out of a program's results. This evaluates to the clock's setter.
(() => {
  "use strict";
  const { construct, defineProperty, getOwnPropertyDescriptor } = Reflect;
  const uncurried = (method) => Function.prototype.call.bind(method);
  let now = 0;

  const RealDate = Date;
  const dateText = uncurried(Date.prototype.toString);
  Date.now = () => now;
  globalThis.Date = Date.prototype.constructor = new Proxy(RealDate, {
    __proto__: null,
    apply: () => dateText(new RealDate(now)),
    construct: (target, parts, subclass) => construct(target, parts.length ? parts : [now], subclass),
  });

  const formats = Intl.DateTimeFormat.prototype;
  const formatter = uncurried(getOwnPropertyDescriptor(formats, "format").get);
  const toParts = uncurried(formats.formatToParts);
  defineProperty(formats, "format", {
    get() {
      const format = formatter(this);
      return (date = now) => format(date);
    },
  });
  formats.formatToParts = function (date = now) {
    return toParts(this, date);
  };

  if (globalThis.Temporal) {
    const { Now, Instant } = Temporal;
    const instant = () => Instant.fromEpochMilliseconds(now);
    const zoned = (zone = "UTC") => instant().toZonedDateTimeISO(zone);
    Now.instant = instant;
    Now.timeZoneId = () => "UTC";
    Now.zonedDateTimeISO = zoned;
    Now.plainDateTimeISO = (zone) => zoned(zone).toPlainDateTime();
    Now.plainDateISO = (zone) => zoned(zone).toPlainDate();
    Now.plainTimeISO = (zone) => zoned(zone).toPlainTime();
  }

  // A counter through MurmurHash3's finalizer. V8's own seeded sequence may change with its version.
  const { imul } = Math;
  let counter = 0;
  function bits(count) {
    let x = (counter = (counter + 0x9e3779b9) | 0);
    x = imul(x ^ (x >>> 16), 0x85ebca6b);
    x = imul(x ^ (x >>> 13), 0xc2b2ae35);
    return (x ^ (x >>> 16)) >>> (32 - count);
  }
  Math.random = () => (bits(26) * 2 ** 27 + bits(27)) / 2 ** 53;

  // As if nothing were ever collected, which the language allows.
  globalThis.WeakRef = class WeakRef {
    #target;
    constructor(target) {
      this.#target = target;
    }
    deref() {
      return this.#target;
    }
  };
  FinalizationRegistry.prototype.register = () => {};

  // Our own frames would tie a printed stack to this version of the harness.
  const errorText = uncurried(Error.prototype.toString);
  Error.prepareStackTrace = (error, frames) => {
    let stack = errorText(error);
    for (let i = 0; i < frames.length; i++) {
      if (frames[i].getScriptNameOrSourceURL() === "program.js") stack += `\n    at ${frames[i].toString()}`;
    }
    return stack;
  };

  return (milliseconds) => {
    now = milliseconds;
  };
})()
