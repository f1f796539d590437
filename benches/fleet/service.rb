# The service of service.c, in Ruby.
def handle(depth)
  return handle(depth - 1) + 1 if depth > 0

  Array.new(100) { |index| (index * 7919 % 1000).to_s }.sort.inspect.size
end

def milliseconds = Process.clock_gettime(Process::CLOCK_MONOTONIC, :millisecond)

work, pause, rounds = ARGV.map(&:to_i)
rounds.times do
  finish = milliseconds + work
  handle(20) while milliseconds < finish
  sleep pause / 1000.0
end
