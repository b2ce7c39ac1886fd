"""One model call, for any engine. Start at `call`, which reserves, sends and settles it.

requests, prompts               what is sent and what comes back
transcript, conversation        a job's turns as they are stored; `threads` and `memory` add to them
view, compaction, gauge         what is sent of a conversation that outgrows the window; `summaries` asks for a summary
bounds, pricing, room           what a call reserves, what it costs, and how long its answer may be
faults, complaints              why a call failed
completions, chunks, streams    read replies as servers really write them
disclosure, stream_support      whether a reply's text is streamed
project_model, providers        the backend and the clients for a model of retinue.yaml
"""
