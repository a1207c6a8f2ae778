# Experiment 1 of Khorlin and Chandy's Table 3: two flows share one server by weight.
# The exact mean delays are 808.5 ms and 191.5 ms.
#
#   weir sim examples/paper/shares-1.yaml --jobs 1000000
name: shares-1
policy: shares
servers:
  s1: {shares: {flow1: 1, flow2: 10}}
flows:
  flow1:
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      work: {server: s1, time: {type: exponential, mean: 100ms}}
  flow2:
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      work: {server: s1, time: {type: exponential, mean: 100ms}}
