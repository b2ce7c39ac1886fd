prompt: You are judged.
delegation: {allow: [writer], max_children: 1, best_of: {n: 3, models: [default, gpt, claude], judge: default, rubric: Prefer rhymes}}
