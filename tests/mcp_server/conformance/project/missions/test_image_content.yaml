goal: pixel.png
planner: {plan: {steps: [{id: work, phase: deliver, action: delegate, agent: maker}]}}
