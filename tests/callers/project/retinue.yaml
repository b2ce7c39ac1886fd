people:
  shop: {role: caller, agents: [echo, clerk, maker, greet], context: {tenant: shop}, rate: 10000/s}
  rival: {role: caller, agents: [echo, clerk], rate: 10000/s}
  hasty: {role: caller, agents: echo, rate: 5/m}
  support: {role: approver}
  auditor: {role: approver}
inline_missions: false
