// Makes en-US and UTC the defaults where V8 takes them from the system and not from the environment, as on Windows.
(() => {
  "use strict";
  const { apply, construct } = Reflect;
  const RealDate = Date;
  const dates = Date.prototype;

  function adapt(owner, name, change) {
    const real = owner[name];
    if (!real) return;
    owner[name] = new Proxy(real, {
      __proto__: null,
      apply: (target, self, given) => apply(target, self, change(...given)),
      construct: (target, given, subclass) => construct(target, change(...given), subclass),
    });
    if (real.prototype) real.prototype.constructor = owner[name];
  }

  // Last in the list, en-US also stands in for a locale that V8 lacks.
  const english = (locales, options) => [[...Intl.getCanonicalLocales(locales), "en-US"], options];
  const inUtc = (locales, options) =>
    english(locales, options?.timeZone === undefined ? { __proto__: options, timeZone: "UTC" } : options);

  for (const name of Object.getOwnPropertyNames(Intl)) {
    if (Intl[name].supportedLocalesOf) adapt(Intl, name, name === "DateTimeFormat" ? inUtc : english);
  }
  for (const type of [Number, BigInt]) adapt(type.prototype, "toLocaleString", english);
  for (const name of ["toLocaleLowerCase", "toLocaleUpperCase"]) adapt(String.prototype, name, english);
  adapt(String.prototype, "localeCompare", (other, ...rest) => [other, ...english(...rest)]);
  for (const name of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) adapt(dates, name, inUtc);
  for (const name of Object.getOwnPropertyNames(globalThis.Temporal ?? {})) {
    const type = Temporal[name].prototype;
    if (type) adapt(type, "toLocaleString", name === "ZonedDateTime" ? english : inUtc);
  }

  for (const name of Object.getOwnPropertyNames(dates)) {
    if (/^[gs]etUTC/.test(name)) dates[name.replace("UTC", "")] = dates[name];
  }
  function written(date, write) {
    const parts = /(\w+), (\d+) (\w+) (\S+) (\S+)/.exec(date.toUTCString());
    if (!parts) return "Invalid Date";
    const [, weekday, day, month, year, time] = parts;
    return write(`${weekday} ${month} ${day} ${year}`, `${time} GMT+0000 (Coordinated Universal Time)`);
  }
  Object.assign(dates, {
    getTimezoneOffset() {
      return Number.isNaN(this.getTime()) ? NaN : 0;
    },
    getYear() {
      return this.getUTCFullYear() - 1900;
    },
    setYear(year) {
      return this.setUTCFullYear(year >= 0 && year < 100 ? 1900 + Number(year) : year);
    },
    toString() {
      return written(this, (day, time) => `${day} ${time}`);
    },
    toDateString() {
      return written(this, (day) => day);
    },
    toTimeString() {
      return written(this, (_, time) => time);
    },
  });

  function zoned(value) {
    const text = String(value);
    if (/(?<![a-z])(Z|UTC?|GMT|[ECMP][SD]T)(?![a-z])|:[\d.]+\s*([AP]M\s*)?[+-]\d/i.test(text)) return text;
    if (/^([+-]\d\d)?\d{4}(-\d\d){0,2}$/.test(text)) return text; // An ISO date alone is in UTC already.
    return /\dT\d/i.test(text) ? `${text}Z` : `${text} UTC`;
  }
  adapt(Date, "parse", (text) => [zoned(text)]);
  adapt(globalThis, "Date", (...parts) => {
    if (parts.length > 1) return [RealDate.UTC(...parts)];
    return typeof parts[0] === "string" ? [zoned(parts[0])] : parts;
  });
})()
