goal: It always fails
planner: {plan: {steps: [{id: work, phase: deliver, action: delegate, agent: broken}]}}
