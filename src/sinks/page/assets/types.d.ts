// The head of the page's data, as `document.rs` writes it.

/** `native`, `kernel`, `unnamed`, `mark`, or the name of a language with managed frames. */
type Kind = string;

interface Origin {
  pid: string | null;
  tid: string | null;
  thread: string | null;
  group: string | null;
  labels: [key: string, value: string][];
}

interface Unnamed {
  place: string;
  own: number;
  total: number;
  cause: string;
  remedy: string | null;
}

type Verdict = "regression" | "real" | "noise";

interface View {
  name: string;
  values: [name: string, unit: string][];
  main: number;
  timed: boolean;
  untimedValues: number[];
  isLevel: boolean;
  isOfMemory: boolean;
  isEstimate: boolean;
  idleOrigins: number[];
  quality: [line: string, isPoor: boolean];
  unnamed: Unnamed[];
  whyEmpty: string[];
  notes: string[];
  changes: [fn: number, verdict: Verdict][];
  verdict: Verdict | null;
}

interface Times {
  count: number;
  sum: number;
  p50: number;
  p99: number;
  max: number;
  bars: [bar: number, count: number][];
}

interface Activity {
  pid: string;
  name: string;
  onCpu: Times;
  runQueue: Times;
  preempted: number;
  voluntary: number;
  ioWait: number;
  counters: [name: string, count: number | null][];
}

interface IoRow {
  name: string;
  calls: number;
  errors: number;
  bytes: number;
  nanoseconds: number;
  latency: [p50: number, p90: number, p99: number];
  function: number | null;
}

interface Memory {
  series: [name: string, levels: number[]][];
  limit: number | null;
  moment: number | null;
}

interface Instruction {
  address: string;
  text: string;
  file: number;
  line: number;
  inlined: string | null;
  locations: number[];
  followsGap: boolean;
}

interface CodePart {
  title: string;
  instructions: Instruction[];
}

interface Head {
  title: string;
  facts: [name: string, value: string][];
  started: number | null;
  notes: string[];
  warnings: string[];
  functions: [name: string, home: string, kind: Kind][];
  shortNames: (string[] | undefined)[];
  variants: Record<number, string | undefined>;
  merged: Record<number, number | undefined>;
  files: string[];
  text: Record<number, Record<number, string> | undefined>;
  origins: Origin[];
  views: View[];
  opening: [view: number, value: number];
  timeline: [width: number, length: number];
  io: { view: number; files: IoRow[]; calls: IoRow[]; unlisted: number; pooled: number } | null;
  scheduling: { total: Activity; processes: Activity[]; averaged: number; lost: number } | null;
  memory: Memory | null;
  code: Record<number, { parts?: CodePart[]; problem?: string } | undefined> | null;
  isComparison: boolean;
}
