-- For load.py. Sends each request in a file once, until the time is up, and then waits for every
-- response, so that the responses can be matched with the rows. Arguments: the file, and the seconds.
local ffi = require("ffi")
ffi.cdef [[
  typedef struct { long seconds, micros; } timeval;
  int gettimeofday(timeval *, void *);
  int getpid(void);
  int kill(int, int);
]]
local SIGINT, NEVER = 2, 1e9
local clock = ffi.new("timeval")
local requests, statuses, seconds, started_at, last_id = {}, {}, 0, nil, nil
local allowed, sent, received, finished = 0, 0, 0, false

local function get_time()
  ffi.C.gettimeofday(clock, nil)
  return tonumber(clock.seconds) + tonumber(clock.micros) / 1e6
end

local function has_more()
  return allowed < #requests and get_time() < started_at + seconds
end

function init(args)
  for text in io.open(args[1], "rb"):read("*a"):gmatch("%Z+") do
    requests[#requests + 1] = text
  end
  seconds = tonumber(args[2])
end

local function report_and_stop()
  local counts = {}
  for name, count in pairs(statuses) do
    counts[#counts + 1] = string.format('"%s":%d', name, count)
  end
  print(string.format('{"started_at":%.6f,"statuses":{%s}}', started_at, table.concat(counts, ",")))
  io.stdout:flush()
  ffi.C.kill(ffi.C.getpid(), SIGINT) -- The only way to stop wrk early and still get its summary.
end

-- wrk calls this before each request, and therefore after each response.
function delay()
  started_at = started_at or get_time()
  if has_more() then
    allowed = allowed + 1
    return 0
  end
  if received == allowed and not finished then
    finished = true
    report_and_stop()
  end
  return NEVER
end

function request()
  if sent == allowed then return requests[1] end -- wrk first requests one that it never sends.
  sent = sent + 1
  local text = requests[sent]
  return text:sub(1, 32):find("/LAST/", 1, true) and text:gsub("LAST", last_id, 1) or text
end

function response(status, headers)
  local location = headers["location"] or headers["Location"]
  last_id = location and location:sub(-36)
  if status == 503 and not (headers["retry-after"] or headers["Retry-After"]) then
    status = "503 without Retry-After"
  end
  statuses[status] = (statuses[status] or 0) + 1
  received = received + 1
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"socket_errors":%d,"p50":%f,"p99":%f}',
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50) / 1e6, latency:percentile(99) / 1e6))
end
