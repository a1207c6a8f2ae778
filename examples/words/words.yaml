# The commonest words of an English text, from ordinary programs and no script.
servers: {cpu: {workers: 2}}
flows:
  words:
    target: 2s
    tasks:
      split: {server: cpu, run: [tr, -cs, A-Za-z, '[\n*]'], stdin: "{{data.text}}", output: text}
      trim:  {server: cpu, after: [split], run: [sed, /^$/d], stdin: "{{inputs.split}}", output: text}
      lower: {server: cpu, after: [trim], run: [tr, A-Z, a-z], stdin: "{{inputs.trim}}", output: text}
      sort:  {server: cpu, after: [lower], run: [sort], stdin: "{{inputs.lower}}", output: text}
      count: {server: cpu, after: [sort], run: [uniq, -c], stdin: "{{inputs.sort}}", output: text}
      rank:  {server: cpu, after: [count], run: [sort, "-k1,1nr", -k2], stdin: "{{inputs.count}}", output: text}
      top:   {server: cpu, after: [rank], run: [head, -n, '{{data.top or "10"}}'], stdin: "{{inputs.rank}}", output: text}
