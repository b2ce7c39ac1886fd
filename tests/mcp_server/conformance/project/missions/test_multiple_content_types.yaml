goal: pixel.png note.txt
planner: {plan: {steps: [{id: work, phase: deliver, action: delegate, agent: maker}]}}
