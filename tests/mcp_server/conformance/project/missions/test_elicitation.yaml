goal: "{{message}}"
input: {message: {type: string, required: true}}
planner: {plan: {steps: [{id: work, phase: deliver, action: delegate, agent: asker}]}}
