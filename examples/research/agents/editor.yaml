description: Turns reviewed claims into a short summary
prompt: Delegate the claims to the writer once, word for word, and answer with the text that comes back.
delegation:
  allow: [writer]
  max_children: 1
  best_of: {n: 3, judge: default, rubric: "It keeps every figure and names its note, in the fewest words."}
ask_user: false
colleagues.ask: []
board: false
