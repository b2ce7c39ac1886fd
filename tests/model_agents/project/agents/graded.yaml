prompt: You are graded.
delegation: {allow: [writer], best_of: {n: 3, models: [default, gpt, claude], grader: longest}}
