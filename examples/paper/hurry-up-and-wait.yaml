# The problem that Khorlin and Chandy leave open. The flow "costly" is worth twice as much, but its
# second server is slow: while a queue stands there, serving it first on s1 gains nothing.
# The slopes are constant, so only news of that queue can change what s1 chooses.
#
#   weir compare examples/paper/hurry-up-and-wait.yaml \
#     --policy marginal-cost:preempt=5ms --policy marginal-cost:backpressure=true,preempt=5ms
name: hurry-up-and-wait
policy: marginal-cost:backpressure=true,preempt=5ms
flows:
  cheap:
    cost: {type: linear, slope: 1}
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      first:  {server: s1, time: {type: exponential, mean: 100ms}}
      second: {server: s2, time: {type: exponential, mean: 20ms}, after: [first]}
  costly:
    cost: {type: linear, slope: 2}
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      first:  {server: s1, time: {type: exponential, mean: 100ms}}
      second: {server: s3, time: {type: exponential, mean: 200ms}, after: [first]}
