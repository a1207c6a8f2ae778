# Khorlin and Chandy's second experiment, here at 80% load: two flows on one server.
# The costs cross at 400 ms, so which flow is the more urgent depends on how long its jobs have waited.
#
#   weir compare examples/paper/one-server.yaml
name: one-server
policy: marginal-cost:preempt=5ms
servers:
  s1: {shares: {square: 0.21, cube: 0.79}}
flows:
  square:
    cost: {type: convex, scale: 2, power: 2}
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      work: {server: s1, time: {type: exponential, mean: 100ms}}
  cube:
    cost: {type: convex, scale: 0.005, power: 3}
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      work: {server: s1, time: {type: exponential, mean: 100ms}}
