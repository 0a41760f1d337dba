// The service's complaints about a field, as sentences.

const BOUNDS = {
  "less than or equal to": "at most",
  "greater than or equal to": "at least",
  "less than": "less than",
  "greater than": "more than",
};
const BOUND = new RegExp(`Input should be (${Object.keys(BOUNDS).join("|")}) (-?[\\d.e+-]*\\d)`);

/** `write` puts a limit as the field has its values, such as "180 days". */
export function asSentence(complaint, write = String) {
  const text = complaint
    // A place in a list counts from 0 in a path.
    .replace(
      /^(\d+)(\.\S+)?: /,
      (_, place, rest = "") => `Entry ${Number(place) + 1}${rest.replace(".", ", ")}: `,
    )
    .replace(BOUND, (_, bound, limit) => `Give ${BOUNDS[bound]} ${write(Number(limit))}`)
    .replace(/Input should be a valid integer.*/, "Give a whole number")
    .replace(/Input should be (a valid )?(dictionary|object)/, "Give a JSON object")
    .replace(/Input should be (a) valid|Input should be/, (_, article) =>
      article ? "Give a" : "Give",
    )
    .replace(/String should have at least 1 character|Field required/, "This cannot be empty")
    .replace(
      /(?:String|List|Dictionary) should have (.*?)( after validation.*)?$/,
      "This may have $1",
    );
  // Text that starts with a name, such as `floor: …`, keeps that name's spelling.
  const start = /^[a-z]+ /.test(text) ? text[0].toUpperCase() + text.slice(1) : text;
  return /[.?]$/.test(start) ? start : `${start}.`;
}
