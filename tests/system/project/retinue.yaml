sources:
  - {source_id: policy, revision: r1, text: "Refunds up to 100."}
  - {source_id: secret, revision: r1, text: "For the echo agent alone.", allowed_agents: [echo]}
people: {support: {}, manager: {}, intern: {}}
groups: {leads: [manager]}
rules:
  - {tool: refund, when: {properties: {amount: {minimum: 1000}}}, action: ask, to: [leads], escalation: [{at: 30m, to: [support]}]}
  - {tool: refund, when: {properties: {amount: {minimum: 5000}}}, action: deny}
  - {tool: "delete_*", agent: script, action: deny}
