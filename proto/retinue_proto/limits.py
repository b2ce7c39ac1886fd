"""The sizes, counts and periods that users meet or that services share. Sizes are in bytes and periods in seconds."""

KIB = 1024
MIB = 1024 * KIB
MINUTE = 60.0
HOUR = 60 * MINUTE

# Requests
BRIEF_BYTES = MIB  # A brief must be smaller than this.
BRIEF_ENTRIES = 64
DEFAULT_DELEGATION_BYTES = 64 * KIB
MISSION_INPUT_BYTES = MIB
CONTEXT_BYTES = 16 * KIB
LABELS = 16
LABEL_KEY_BYTES = 128
LABEL_VALUE_BYTES = KIB
NAME_BYTES = 128
QUEUED_REQUESTS = 1_000_000
INDEXED_REQUESTS = 100_000  # This many of a queue's oldest requests can be looked up by their session ids.
QUEUED_REQUEST_BYTES = 1024 * MIB
QUEUED_REQUEST_SHARE = 0.05  # Of the store. It applies if it comes to less than the size above.
SOURCE_BYTES = 4 * MIB
SOURCE_REVISIONS = 1000
SOURCE_NAME_BYTES = 256

# Values
INLINE_VALUE_BYTES = 32 * KIB  # A larger value goes through the Object Store.
VALUE_BYTES = 64 * MIB
ERROR_CHARACTERS = 2000
HEADER_ROOM = 4 * KIB  # Headers count towards the broker's max_payload.
BATCH_BYTES = 512 * KIB

# Files
FILE_BYTES = 20 * MIB
FILE_NAME_BYTES = 255
FILE_PARTS = 512  # Of one upload.
UPLOAD_LIFETIME = 24 * HOUR  # No prune takes an upload sooner, although nothing refers to it.
PART_LIFETIME = HOUR
MODEL_FILE_BYTES = 256 * KIB  # A model sees this much of a brief's text files, all together.
MODEL_MEDIA_BYTES = 32 * MIB  # Of images and PDFs in one brief or result.
PRELOADED_BYTES = 128 * MIB  # Of the files that one tool call is given.

# Sessions
DEFAULT_PARTITIONS = 4
SESSION_TASKS = 100_000
TASK_STEPS = 100_000
SPAWNS_PER_STEP = 500
STEPS_AHEAD = 16  # Steps of one task that are durable in COMMANDS, and not yet committed.
RETRIES = 32  # In one chain of sessions.
# How many attempts in a row may go silent with no step recorded. The first limit applies if the task is to blame for
# the latest silence, and the second whatever the cause.
SILENT_ATTEMPTS = 8
BLAMELESS_SILENCES = 32
INNOCENT_LAPSES = 2  # In a row. After more, a task is suspected of ending its whole machine.
KEPT_RESULT_BYTES = KIB  # The scheduler keeps a result this small, to hand to whoever waits for it.
GRANT_OUTCOMES = 256
SLEEP = 366 * 24 * HOUR

# Threads, signals and schedules
THREAD_TURNS = 10_000
THREAD_BYTES = 32 * MIB  # What one turn may read of the earlier turns, which is all since the latest summary.
WAITING_TURNS = 100  # Of one thread or schedule, behind the live one.
SIGNAL_BYTES = 64 * KIB
INLINE_SIGNAL_BYTES = 2 * KIB  # The scheduler keeps unread signals in memory, so a larger one is stored apart.
UNREAD_SIGNALS = 1000  # Of one session.
SIGNAL_KEY_CHARACTERS = 256
PROGRESS_BYTES = 16 * KIB
SCHEDULES = 1000
SCHEDULE_NAME_BYTES = 100  # It starts the ids of its sessions.
SHORTEST_SCHEDULE = 1.0
DEFAULT_CATCH_UP = HOUR

# Budgets
JOB_REQUESTS = 25  # A job's own model calls, if its agent sets no max_requests.
SESSION_REQUESTS = 500
BOARD_NOTES = 1000

# Models
DEFAULT_OUTPUT_TOKENS = 4096
REASONING_OUTPUT_TOKENS = 32_000
MODEL_TRIES = 6  # Of one model call.
MODEL_PATIENCE = HOUR  # How long a model call is retried while the provider answers 429.
MODEL_OUTAGE = 2 * MINUTE  # A model call is retried for at least this long while its provider is down.
LONGEST_MODEL_PAUSE = 30.0  # Unless the provider asks for more.
PACE_PERIOD = 1.0  # The window in which calls are counted, to a provider that has answered 429.
PACED_FOR = MINUTE  # How long such a provider stays paced after its last pause.
LARGEST_LIMIT = 1_000_000  # A `concurrency`, or the count in a `rate`.
LONGEST_RETRY_AFTER = HOUR
REPAIRS = 2  # How often a model is asked to correct an answer that does not fit its schema.
CALLS_PER_TURN = 128
MODEL_RESULT_BYTES = 64 * KIB  # A model sees this much of a tool's result.

# Tool calls
TOOL_ATTEMPTS = 100
TOOL_BACKOFF = 1.0
TOOL_MAX_BACKOFF = 5 * MINUTE
ISOLATED_START = 2 * MINUTE  # For the process of a call with `isolate` to import app.py.
RESOURCE_OPENING = 2 * MINUTE
LONG_CALL = 10 * MINUTE  # `doctor` points out a call that has run for longer.

# Retention
SNAPSHOT_TAIL_BYTES = 4 * MIB  # A partition saves its state once its log has grown by this much.
DEFAULT_RETENTION = "30d"
PRUNE_PERIOD = HOUR
CHECKPOINT_SECONDS = 10 * MINUTE
# A value that nothing refers to may be on its way into the log. It stays for as long as sessions do, within these.
SHORTEST_GRACE = 10.0
LONGEST_GRACE = HOUR

# Liveness
HEARTBEAT_PERIOD = 0.5
ATTEMPT_LEASE = 4.0
PARTITION_LEASE = 5.0
LOOP_HOG = 10.0  # One task may hold a worker's event loop for this long before its neighbours are moved.
STALLED_INTERPRETER = 30.0  # Likewise for one that keeps every thread from running.
HOPELESS_STALL = 10 * MINUTE  # A process whose interpreter stands still for this long is killed.
ABANDONED_THREADS = 2048  # A worker with more finishes what it has, and starts afresh.
QUARANTINES = 16  # Processes at once, of one worker.
RELIEF_DEPTH = 3  # A stuck worker's relief may get stuck too.
ORPHAN_AFTER = 10.0
ABORT_HANDLERS = 15 * MINUTE  # From an abort until the handlers that have not ended are cut short.
OFFER_LIFETIME = 60.0  # WORK drops an offer after this long, and the scheduler makes it again.
REDELIVER_AFTER = 3.0
STUCK_LOOP = 5.0
STUCK_READER = 10.0  # With messages waiting.
NOTABLE_SKEW = 5.0  # Between a machine's clock and the broker's.

# People
DEFAULT_DEADLINE = 24 * HOUR
MIN_DEADLINE = MINUTE
MAX_DEADLINE = 720 * HOUR
LADDER_STEPS = 5
NOTE_BYTES = 4 * KIB
AUDIT_PAGE = 250
NOTICE_TARGETS = 20
NOTICE_WINDOW = 100  # Notices of one target that are being tried. Later ones wait their turn.
NOTICE_TIMEOUT = 10.0
FIRST_NOTICE_PAUSE = 0.5
LAST_NOTICE_PAUSE = 5 * MINUTE
NOTICE_TRIES = 300  # About a day of them.
CLOSING_NEWS = 24 * HOUR  # No notice is sent of an inbox request that closed longer ago than this.
UNHEARD_REQUESTS = 1000  # For each target: requests that closed before it was told that they opened.

# Tracing
QUEUED_SPANS = 16_384
SPAN_FLUSH = 2.0  # How long a service that stops waits for the collector.

# The graph
FRAME_VALUE_TASKS = 64
WAITING_FRAMES = 100
WATCH_HEARTBEAT = 2.0
WATCH_SILENCE = 60.0
WATCHES = 10_000
INBOX_SEARCH_CHARACTERS = 200
PAGE_ITEMS = 1000
PAGE_BYTES = 4 * MIB
CONCURRENT_CALLS = 4096  # Of one verb.

# Finding sessions
SEARCHED_CHARACTERS = 8000  # Of a session's input, and as many of its result.
SEARCHED_VALUE_BYTES = 2 * MIB  # A larger result is not searched. Every input is smaller.
QUERY_CHARACTERS = 256
PREVIEW_CHARACTERS = 200  # Of a brief and of an error, in a session's summary.
OVERVIEW_ITEMS = 100  # The most limits with a queue, and the most keys of labels, in an overview.
OVERVIEW_HELD_TASKS = 5  # Of one worker.
SPEND_BUCKETS = 400
SPEND_SERIES = 5  # Keys that a bucket tells apart.

# The cost of one request
REQUEST_VALUES = 750_000  # More than any JSON of 1 MiB holds, with the largest mission beside it.
HEADER_BYTES = 64 * KIB  # JetStream's own limit. A service reads no headers of a message that has more.
CHECK_SECONDS = 0.6  # Of CPU time for checking a value against a schema.
EXPLAIN_SECONDS = 0.2  # And for saying why it does not fit.
COMPILE_SECONDS = 0.7  # For a mission that comes with its request.
CHECK_MEMORY = 160 * MIB  # For each of those.
CHECK_SECONDS_PER_MIB = 0.3  # More, for a value of over 1 MiB.
CHECK_MEMORY_PER_MIB = 40 * MIB
LIMITED_PROCESSES = 2  # How many such checks one service runs at once.
COMPILED_MISSION_BYTES = 16 * MIB
FILLED_BYTES = MIB  # What placeholders may add to a template, beyond twice the data that they read.
SMALL_CALL_BYTES = 64 * KIB  # A request or reply up to this never waits for room.
LARGE_CALL_BYTES = MIB
CALL_ROOM = 4 * MIB  # Shared by each verb's calls that lie between those two sizes.
LARGE_CALL_ROOM = 16 * MIB  # Shared by the larger calls of all verbs.
WAITING_REQUEST_BYTES = 48 * MIB
SET_BACK_REQUESTS = 1000  # Published ones that wait for a costly check, while later ones pass them.
SESSION_WAITING_FRAMES = 100_000  # Of all a session's watchers together.
CONSOLE_HELD_BYTES = 128 * MIB

# Back-pressure
COMMAND_BACKLOG = 10_000  # Batches of commands that the slowest partition may be behind.
STORE_RESERVE_BYTES = 512 * MIB  # Kept from new requests, for the work that is running.
STORE_RESERVE_SHARE = 0.2  # Of the store. It applies if it comes to less than the size above.
ADMISSION_PERIOD = 1.0
HIDDEN_REPORTS_PERIOD = MINUTE  # Until a broker that gave no report is asked again.
FULL_STORE_REMINDER = 30.0

# The local broker and the supervisor
CREDENTIALS_FILE_BYTES = MIB
BROKER_PAYLOAD_BYTES = 8 * MIB
REPLY_WINDOW = 30.0  # How long the broker lets the parts of a reply cross to the public account.
FETCH_SILENCE = 15.0
FETCH_PERIOD = 3 * MINUTE
DOWNLOAD_BYTES = 64 * MIB
PROBE_TIMEOUT = 2.0
SLOW_START = 10.0
STARTUP_DEATHS = 3
FIRST_BACKOFF = 0.25
MAX_BACKOFF = 5.0
STEADY_AFTER = 5.0  # A process that lived this long is restarted at once.
STOP_GRACE = 8.0
LOG_FILE_BYTES = 8 * MIB
LOG_LINE_BYTES = 64 * KIB
OLD_LOG_FILES = 2

# Definitions
DEFINITION_BYTES = MIB  # One file, and its text once aliases are expanded.
DEFINITION_VALUES = 50_000
DEFINITION_DEPTH = 64
DEFINITION_NAMES = 1000  # In one list.
SCHEMA_VALUES = 10_000
SCHEMA_PATTERNS = 200  # In one schema, or in all those of a mission.
PATTERN_BYTES = 64 * MIB  # Compiled. The patterns of a schema get equal shares, of a quarter at most.
UNKNOWN_KEYS = 100  # The most that are reported for one mapping.
PLAN_STEPS = 2000
MISSION_MISTAKES = 100  # Checking stops here, since anyone on the broker may send a mission.
LARGEST_COUNT = 2**53
MIN_CANDIDATES = 2
MAX_CANDIDATES = 16
COLLEAGUE_QUESTIONS = 100
COLLEAGUE_TIMEOUT = HOUR

# The command line
TRACED_TASKS = 200  # A session's first tasks are shown one by one to their end. Later ones are shown while they live.
SHOWN_REQUESTS = 10
SHOWN_CHARACTERS = 2000
SHOWN_BACKGROUND = 400
STARTING_SYSTEM = 30.0
CHECKUP_PERIOD = 20.0

# Model providers and MCP servers
MODEL_KEEP_ALIVE = 5.0  # Many servers close an idle connection after this long.
MODEL_CONNECT_TIMEOUT = 30.0
MCP_CONNECT_TIMEOUT = MINUTE
MCP_TOOL_PAGES = 100
MCP_STDERR_BYTES = KIB
IDLE_CONNECTIONS = 64  # To one MCP server. The HTTP client polls each of them at every request.

# Missions
MISSION_ANCHORS = 500
MODEL_STEPS = 10  # How many steps a model may write or add, when a mission sets no maxSteps.
ROUTES = 100  # Of one router.
NODE_ATTEMPTS = 100
RETRY_PAUSE = HOUR
THOUGHTS = 3  # Candidates for a reasoning step under tree-of-thought.
SHOWN_RESULTS = 10  # How many earlier nodes' results a reasoning node gets without naming them.
QUOTED_CHARACTERS = 200  # A longer value of the input is not written into the text of a goal or a task.
RECALLED_NOTES = 5
MOST_RECALLED_NOTES = 100
MEMORY_NOTE_CHARACTERS = 4000
MEMORY_QUERY_TERMS = 128
JOURNALED_NOTES = 200  # The latest of a mission's unwritten notes, which its own nodes search.
DISCOVERED = 5
SEARCH_CHARACTERS = 10_000  # How much of a topic or a description discovery reads.
GUARDED_CHARACTERS = 10_000  # What the guardrail `length` allows when it names no number.

# The console
CONSOLE_BODY_BYTES = 2 * MIB
CONSOLE_BODY_PERIOD = 30.0
CONSOLE_CONNECTIONS = 900  # Below the 1,024 open files that many systems allow a process.
CONSOLE_STREAMS = 512
STREAMS_PER_PERSON = 16
STREAMS_PER_PROGRAM = 256  # Of a caller, or over MCP and A2A: one token there stands for many people.
CALLER_BODY_BYTES = MIB
CALLER_RATE = 200, 10.0  # Requests in so many seconds.
CALLER_REQUEST_BYTES = 100 * KIB  # A body counts as one more request for each of these.
TOKEN_RECHECK = 2.0  # While a stream is open.
SIGN_IN_PERIOD = 10 * MINUTE
SIGN_IN_CODES = 1000
MCP_WAIT = 45.0  # Many clients cancel a call after 60 s.
MCP_LONGEST_WAIT = 60 * MINUTE
MCP_RESULT_BYTES = 2 * MIB
MCP_INLINE_BYTES = 512 * KIB  # Of a result's files together. The official client reads events of up to 1 MiB.
MCP_INLINE_FILES = 16
A2A_INLINE_BYTES = MIB  # Of a result's files together. The rest are given by a URL.
A2A_INLINE_FILES = 16
A2A_CANCEL_WAIT = 3.0
