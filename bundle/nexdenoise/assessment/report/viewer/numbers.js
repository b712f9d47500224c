// Arithmetic, and numbers as text. page.py joins the files of this folder into one script, this one first.
"use strict";

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const withMinus = (text) => text.replaceAll("-", "−");
const isPlain = (size) => size === 0 || (size >= 1e-3 && size < 1e7);

function threeDigits(value) {
  return withMinus(isPlain(Math.abs(value)) ? String(Number(value.toPrecision(3))) : value.toExponential(2));
}

// Prints multiples of `step` exactly and with one power of ten, so that they can be added by eye.
function printerFor(step, typical) {
  const powerOf = (value) => Number(value.toExponential().split("e")[1]);
  const power = isPlain(typical) ? 0 : powerOf(typical);
  const decimals = clamp(power - powerOf(step), 0, 20);
  return (value) => withMinus((value / 10 ** power).toFixed(decimals) + (power ? `e${power}` : ""));
}
