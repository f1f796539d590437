# Scenes whose stacks are known by construction. The argument names one. It runs on Ruby 3.1 and later.
require "zlib"

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def stir
  count = 0
  count += 1 while count < 20_000
end

def burn(seconds)
  finish = cpu_time + seconds
  stir while cpu_time < finish # the burn's line
end

module Shop
  module Pricing
    def price = burn(0.08)
  end

  class Cart
    include Pricing

    def self.fill
      new.total # the fill's line
    end

    def total
      "cart" =~ /a/
      [1, 2].sort { price || 0 } # the total's line
    end

    define_method(:empty) { burn(0.08) }
  end
end

# Each level passes through C, and so takes native stack too.
def dive(depth)
  depth.zero? ? burn(0.08) : [depth].sum { dive(depth - 1) || 0 }
end

def compress
  data = Random.bytes(1 << 18)
  finish = cpu_time + 0.08
  Zlib.deflate(data) while cpu_time < finish
end

def in_thread = burn(0.08)
def in_fiber = dive(100)
def in_ractor = burn(0.08)

def calls
  Shop::Cart.fill
  Shop::Cart.new.empty
  compress
  Thread.new { in_thread }.join
  Fiber.new { in_fiber }.resume
end

def others
  Warning[:experimental] = false
  Process.wait(fork { in_thread || sleep(0.5) })
  ractor = Ractor.new { in_ractor }
  ractor.respond_to?(:value) ? ractor.value : ractor.take
end

# Blocks that are entered and left all the time, so that many samples fall between a frame and its native call.
def brief
  finish = cpu_time + 0.5
  (1..5000).each_slice(1).count { |slice| slice.any? { |number| number.odd? } } while cpu_time < finish
end

# Each round's code is freed before the next is compiled, and so mostly gets the same addresses.
def churn
  40.times do |round|
    eval "def a_generated_inner_#{round} = burn(0.01)\ndef a_generated_outer_#{round} = a_generated_inner_#{round}"
    send "a_generated_outer_#{round}"
    %w[inner outer].each { |part| Object.remove_method "a_generated_#{part}_#{round}" }
    GC.start
  end
end

def hoard
  kept = Array.new(1_000_000) { Object.new }
  sleep 0.2
  exit!(kept.any?) # A plain exit would free the heap first.
end

def doze = sleep
def save = File.write("saved.txt", "x", mode: "a")

def serve
  dozer = Thread.new { doze }
  dozer.name = "a dozer with a long name"
  Thread.pass until dozer.stop?
  puts "ready"
  $stdout.flush
  loop do
    burn(0.02)
    save
    sleep 0.02
  end
end

def descend(depth, &block) = depth.zero? ? yield : descend(depth - 1, &block)

# Prints the seconds that a fixed amount of work takes, 100 frames deep.
def timed
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  descend(100) { 10_000.times { stir } }
  puts "timed #{Process.clock_gettime(Process::CLOCK_MONOTONIC) - start}"
end

# A profiler on a busy machine may be behind. It has no frames until it has seen Ruby's library mapped, and can read
# nothing once the process has ended.
sleep 1
send(ARGV[0])
sleep 0.5
