// Spends CPU time in two functions, of which the second is compiled only once the first is done.

/** @param {(rounds: number) => number} body */
function repeat(body) {
  const end = process.cpuUsage().user + 400_000;
  while (process.cpuUsage().user < end) body(2_000_000);
}

/** @param {number} rounds */
function early(rounds) {
  let state = 1;
  for (let round = 0; round < rounds; round++) state = (state * 31 + round) | 0;
  return state;
}

/** @param {number} rounds */
function late(rounds) {
  let state = 2;
  for (let round = 0; round < rounds; round++) state = (state * 17 - round) | 0;
  return state;
}

repeat(early);
repeat(late);
