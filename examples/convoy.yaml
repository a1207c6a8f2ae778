# Two servers at 80% load, on which FIFO collapses and LIS does not.
#
# Under FIFO, jobs that reach a slow step together leave it together, and new jobs pile up
# behind them. The backlog grows for ever, though each server has a fifth of its time to spare.
name: convoy
bound: {rate: 0.8, burst: 24ms}
flows:
  convoy:
    arrivals: {type: periodic, every: 30ms}
    tasks:
      a1:    {server: s1, time: 1ms}
      a2:    {server: s1, time: 1ms, after: [a1]}
      b1:    {server: s2, time: 1ms, after: [a2]}
      b2:    {server: s2, time: 1ms, after: [b1]}
      slow1: {server: s1, time: 21ms, after: [b2]}
      tail1: {server: s1, time: 1ms, after: [slow1]}
      slow2: {server: s2, time: 21ms, after: [tail1]}
      tail2: {server: s2, time: 1ms, after: [slow2]}
