// Keeps about 230 MB, and waits for the end of its input.
const sessions = [];

function remember(number) {
  sessions.push(new Array(125).fill(number));
}

async function main() {
  for (let count = 0; count < 230000; count++) {
    remember(count);
    if (count % 1000 === 0) await new Promise((resolve) => setTimeout(resolve, 5));
  }
  process.stdin.on("end", () => sessions.pop()).resume();
}

main();
