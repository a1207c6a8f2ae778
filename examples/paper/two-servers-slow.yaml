# two-servers.yaml at the rates of the paper's first experiment. Tasks take five times as long, so
# most jobs of the flow "through" miss their deadline, and the policies rank as in the paper's Figure 4.
#
#   weir compare examples/paper/two-servers-slow.yaml
name: two-servers-slow
policy: lookahead:preempt=5ms
servers:
  s1: {shares: {through: 1, local1: 0}}
  s2: {shares: {through: 1, local2: 0}}
flows:
  through:
    cost: {type: sigmoid, max: 100000, midpoint: 150ms, width: 10ms}
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      first:  {server: s1, time: {type: exponential, mean: 100ms}}
      second: {server: s2, time: {type: exponential, mean: 100ms}, after: [first]}
  local1:
    cost: {type: linear, slope: 10, offset: 100}
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      work: {server: s1, time: {type: exponential, mean: 100ms}}
  local2:
    cost: {type: linear, slope: 10, offset: 100}
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      work: {server: s2, time: {type: exponential, mean: 100ms}}
