# Khorlin and Chandy's third experiment: a flow with a soft deadline crosses two servers, and meets
# a flow with a linear cost on each. The paper gives no rates. These load both servers to 80%, and
# leave the deadline within reach.
#
#   weir compare examples/paper/two-servers.yaml
name: two-servers
policy: lookahead:preempt=1ms
servers:
  s1: {shares: {through: 1, local1: 0}}
  s2: {shares: {through: 1, local2: 0}}
flows:
  through:
    cost: {type: sigmoid, max: 100000, midpoint: 150ms, width: 10ms}
    arrivals: {type: poisson, mean: 50ms}
    tasks:
      first:  {server: s1, time: {type: exponential, mean: 20ms}}
      second: {server: s2, time: {type: exponential, mean: 20ms}, after: [first]}
  local1:
    cost: {type: linear, slope: 10, offset: 100}
    arrivals: {type: poisson, mean: 50ms}
    tasks:
      work: {server: s1, time: {type: exponential, mean: 20ms}}
  local2:
    cost: {type: linear, slope: 10, offset: 100}
    arrivals: {type: poisson, mean: 50ms}
    tasks:
      work: {server: s2, time: {type: exponential, mean: 20ms}}
