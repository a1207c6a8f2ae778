version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    depguard:
      rules:
        pure-core:
          files:
            - "**/pkg/{job,qos,policy}/*.go"
            - "**/internal/{engine,bound,estimate,ledger,joins,pqueue,report,reuse,seqmap}/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/nats-io, desc: the core does no I/O}
            - {pkg: net, desc: the core does no I/O}
            - {pkg: os, desc: the core does no I/O}
            - {pkg: sync, desc: the core has no goroutines}
            - {pkg: context, desc: the core has no goroutines}
            - {pkg: crypto/rand, desc: the core has no unseeded randomness}
            - {pkg: math/rand, desc: the core has no unseeded randomness}
        only-doors-import-doors:
          files:
            - "**/{pkg,internal}/**/*.go"
            - "!**/internal/{cli,web,dashboard,client}/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/weir/weir$, desc: a door}
            - {pkg: github.com/weir/weir/testenv, desc: a door}
            - {pkg: github.com/weir/weir/internal/chaos, desc: a door}
            - {pkg: github.com/weir/weir/internal/cli$, desc: a door}
            - {pkg: github.com/weir/weir/internal/client, desc: a door}
            - {pkg: github.com/weir/weir/internal/web, desc: a door}
            - {pkg: github.com/weir/weir/internal/dashboard, desc: a door}
        machinery-imports-no-driver:
          files:
            - "**/pkg/**/*.go"
            - "**/internal/{api,archive,bound,broker,clock,engine,explain,handler,journal,ledger,record,render,replica,report,shares,trace}/*.go"
            - "**/internal/{estimate,joins,pqueue,reuse,seqmap,suggest,template,textio,values}/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/weir/weir/internal/live, desc: a driver}
            - {pkg: github.com/weir/weir/internal/metrics, desc: a driver}
            - {pkg: github.com/weir/weir/internal/tracing, desc: a driver}
            - {pkg: github.com/weir/weir/internal/experiment, desc: a driver}
            - {pkg: github.com/weir/weir/internal/injector, desc: a driver}
            - {pkg: github.com/weir/weir/internal/node, desc: a driver}
            - {pkg: github.com/weir/weir/internal/collector, desc: a driver}
            - {pkg: github.com/weir/weir/internal/sim, desc: a driver}
            - {pkg: github.com/weir/weir/internal/workload, desc: a driver}
            - {pkg: github.com/weir/weir/internal/stability, desc: a driver}
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|NewTimer|NewTicker|Tick)$
          msg: the core is told the time
    misspell:
      ignore-rules: [cancelled, dependant, dependants]
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path-except: ^(pkg/(job|qos|policy)|internal/(engine|bound|estimate|ledger|joins|pqueue|report|reuse|seqmap|sim))/

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
