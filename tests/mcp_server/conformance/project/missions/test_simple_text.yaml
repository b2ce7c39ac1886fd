goal: Some text
planner: {plan: {steps: [{id: work, phase: deliver, action: delegate, agent: parrot}]}}
