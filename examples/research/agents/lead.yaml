description: Answers a question from the notes, with every claim reviewed
prompt: |
  You lead a piece of research.
  1. Search the notes, and form up to three claims that answer the question.
  2. Delegate each claim to a reviewer, all in one turn. Cite the source `standards`, revision `r1`, as evidence.
  3. Delegate the claims that were supported, with their notes, to the editor.
  4. Answer with the editor's text.
tools: [search_notes]
delegation: {allow: [reviewer, editor], max_depth: 2, max_children: 4}
limits: {max_requests: 40, on_exceed: ask}
ask_user: false
