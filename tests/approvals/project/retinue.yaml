people: {support: {}, manager: {}, intern: {}, leaver: {}}
groups: {leads: [manager]}
rules:
  - {tool: wire, when: {properties: {amount: {minimum: 1000}}}, action: ask, escalation: [{at: 10h, to: [manager]}]}
  - {tool: wire, when: {properties: {amount: {minimum: 100}}}, action: ask, to: [leads], deadline: 100h}
notify:
  - {webhook: "http://receiver.invalid/hook", secret_env: HOOK_SECRET}
  - {slack_env: SLACK_URL}
  - {slack_env: UNSET_SLACK_URL}
