// The service of service.c, in JavaScript.
function handle(depth) {
  if (depth > 0) return handle(depth - 1) + 1;
  return JSON.stringify(Array.from({ length: 100 }, (_, index) => String((index * 7919) % 1000)).sort())
    .length;
}

const [work, pause, rounds] = process.argv.slice(2).map(Number);

function serve(left) {
  if (left === 0) return;
  for (const end = performance.now() + work; performance.now() < end; ) handle(20);
  setTimeout(serve, pause, left - 1);
}

serve(rounds);
