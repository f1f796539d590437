// All tests of made-up recordings, in one process, so that they share one browser.

import "./comparison.test.js";
import "./files.test.js";
import "./filters.test.js";
import "./flame.test.js";
import "./instructions.test.js";
import "./locks.test.js";
import "./memory.test.js";
import "./names.test.js";
import "./numbered.test.js";
import "./odd.test.js";
import "./phone.test.js";
import "./processes.test.js";
import "./search.test.js";
import "./speedscope.test.js";
import "./tables.test.js";
