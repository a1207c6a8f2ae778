# Experiment 2 of Khorlin and Chandy's Table 3: two flows share one server by weight.
# The exact mean delays are 616.5 ms and 173.1 ms.
#
#   weir sim examples/paper/shares-2.yaml --jobs 1000000
name: shares-2
policy: shares
servers:
  s1: {shares: {flow1: 4, flow2: 7}}
flows:
  flow1:
    arrivals: {type: poisson, mean: 190ms}
    tasks:
      work: {server: s1, time: {type: exponential, mean: 100ms}}
  flow2:
    arrivals: {type: poisson, mean: 250ms}
    tasks:
      work: {server: s1, time: {type: exponential, mean: 70ms}}
