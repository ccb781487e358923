# The rules of `evokore check security`. A unit test checks each rule's examples, with 40 hexadecimal
# digits for {random}.
#
# A rule without `languages` reads every text file. One with `random` finds a secret, also in a
# comment: the pattern's group, or else its match, must be no placeholder and must hold that many
# letters and digits in a row, some of each. Any other finds code, and a match that starts in a
# comment or a string is passed over. {token forms} stands for those in secret-patterns.txt.

languages:
  go: [go]
  javascript: [js, jsx, mjs, cjs, ts, tsx, mts, cts]
  python: [py]
  rust: [rs]
  settings: [env, ini, cfg, conf, properties, yaml, yml, npmrc, pypirc]
  shell: [sh, bash, zsh]

placeholders: '(?i)example|sample|dummy|fake|placeholder|change.?me|redacted|your|xxxx|\*\*\*|\.\.\.|12345|abcde|00000|passw|secret|hunter2|[<>{}]|^[$%/]|\$\('

rules:
  - id: private-key
    severity: high
    pattern: '-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[\s"'',+]|\\[rn]|[\w-]+: .*)*([A-Za-z0-9+/]{40,})'
    random: 8
    message: A private key
    matches:
      - "-----BEGIN RSA PRIVATE KEY-----\n{random}\n"
      - '"key": "-----BEGIN PRIVATE KEY-----\n{random}\n"'
    passes:
      - 'if text.starts_with("-----BEGIN PRIVATE KEY-----") {'
      - "-----BEGIN PUBLIC KEY-----\n{random}\n"

  - id: token
    severity: high
    pattern: '{token forms}'
    random: 12
    message: A token or key of a known service
    matches: ['# ghp_{random}', 'token = "sk-ant-{random}"']
    passes:
      - ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx
      - ghp_a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1
      - process.env.npm_config_global_prefix_path
      - sk_X509_EXTENSION_new_null_checked(stack)

  - id: url-password
    severity: high
    pattern: '://[^/\s:@"'']*:([^/\s@"'']{8,})@[\w-]'
    random: 6
    message: A password in a URL
    matches: ['postgres://app:{random}@db/shop']
    passes: ['postgres://app:${DB_PASS1}@db', 'https://user:password@host', 'http://host:8080/a@b']

  - id: secret-literal
    severity: medium
    pattern: '(?i:passw(?:or)?d|passphrase|secret|token|(?:api|access|private|secret)[_-]?key)["'']?(?:: ?&?(?:''static )?str(?:ing)?)?[ \t]*(?::=|=>|[:=])[ \t]*["'']([^"''\s]{8,})["'']'
    random: 8
    message: A secret written into the source
    matches:
      - 'password = "{random}"'
      - '{"apiKey": "{random}"}'
      - 'const TOKEN: &str = "{random}";'
    passes:
      - token = next()
      - token = "identifier"
      - api_key = "<your key 1>"
      - password = os.environ["DB_PASSWORD_2"]
      - 'token: "${{ secrets.DEPLOY2PROD }}"'

  - id: secret-setting
    severity: medium
    languages: [settings, shell]
    pattern: '(?m)(?i:passw(?:or)?d|passphrase|secret|token|(?:api|access|private|secret)[_-]?key)[ \t]*[:=][ \t]*([^"''\s]{8,})[ \t\r]*$'
    random: 8
    message: A secret written into a setting
    matches: ['DB_PASSWORD={random}', '  client_secret: {random}']
    passes: ['TOKEN=$GITHUB2TOKEN', 'API_KEY=changeme1', 'PASSWORD=']

  - id: js-eval
    severity: medium
    languages: [javascript]
    pattern: '(?m)(?:^|[^\w.$\n])(?:eval|new Function)\( *(?:[\w$]+ *[^\w$:?]|["''][^"''\n]*["''] *\+|`[^`]*\$\{)'
    message: Runs text as code
    matches: ['eval(input)', 'const f = new Function(body);', 'x = eval("1+" + y)']
    passes:
      - // eval(input)
      - "/*\n eval(input)\n*/"
      - log("never eval(input)")
      - model.eval(x)
      - 'function eval(x: string): any;'

  - id: js-shell
    severity: medium
    languages: [javascript]
    pattern: '(?m)(?:(?:^|[^\w.$\n])exec|\bexecSync|\b(?:child_process|cp)\.exec)\( *(?:`[^`]*\$\{|["''][^"''\n]*["''] *\+)'
    message: Builds a shell command from values
    matches: ['exec(`rm ${file}`)', 'cp.execSync("git " + args)']
    passes: ['execSync("git status")', 'pattern.exec(`${line}`)']

  - id: js-html
    severity: low
    languages: [javascript]
    pattern: '\.(?:inner|outer)HTML *\+?= *(?:[\w$]|`[^`]*\$\{|["''][^\n]*["''] *\+ *\w)|dangerouslySetInnerHTML=\{'
    message: Writes values into a page as HTML
    matches: ['node.innerHTML = name', 'node.innerHTML = `<b>${name}</b>`']
    passes: ['node.innerHTML = ""', 'if (node.innerHTML == name) {}']

  - id: python-eval
    severity: medium
    languages: [python]
    pattern: '(?m)(?:^[ \t]*|[=(,\[:] ?|return )(?:eval|exec)\((?:f["'']|[A-Za-z_])'
    message: Runs text as code
    matches: ['x = eval(text)', 'exec(f"import {name}")']
    passes:
      - '# x = eval(text)'
      - "\"\"\"\neval(text)\n\"\"\""
      - ast.literal_eval(text)
      - 'def eval(self):'

  - id: python-shell
    severity: medium
    languages: [python]
    pattern: '\bshell ?= ?True\b|\bos\.(?:system|popen)\((?:[A-Za-z_]|["''][^"''\n]*["''] *[%+.])'
    message: Passes a command to a shell
    matches: ['run(command, shell=True)', 'os.system("rm " + path)']
    passes: ['run(["ls"], shell=False)', 'os.system("clear")']

  - id: python-deserialize
    severity: medium
    languages: [python]
    pattern: '\b(?:pickle|marshal|dill)\.loads?\(|\byaml\.(?:unsafe_load\(|load\([^,()\n]*(?:\([^()\n]*\))?(?:\)|, ?(?:Loader=)?(?:yaml\.)?(?:Unsafe)?Loader\)))'
    message: Loads data in a way that can run code
    matches: ['pickle.loads(body)', 'yaml.load(file)', 'yaml.load(file, Loader=yaml.Loader)']
    passes: ['yaml.safe_load(file)', 'yaml.load(file, Loader=yaml.SafeLoader)']

  - id: shell-spawn
    severity: low
    languages: [rust, go]
    pattern: '\bCommand::new\("(?:/bin/)?(?:ba)?sh"\)\s*\.(?:arg\("-c"\)\s*\.arg\(|args\(&?\["-c",\s*)&?format!|\bexec\.Command(?:Context)?\((?:\w+, )?"(?:/bin/)?(?:ba)?sh", "-c", (?:\w|"[^"\n]*" ?\+)'
    message: Builds a shell command from values
    matches:
      - 'Command::new("sh").arg("-c").arg(format!("rm {file}"))'
      - 'exec.Command("sh", "-c", line)'
    passes: ['Command::new("sh").args(["-c", "ls"])', 'exec.Command("sh", "-c", "ls")']

  - id: sql-building
    severity: medium
    languages: [python, javascript, go, rust]
    pattern: '\b(?i:execute|executemany|query|queryrow|exec|prepare)\(\s*(?:(?:f"|&?format!\(\s*")(?i:select|insert|update|delete) [^"]*\{|`(?i:select|insert|update|delete) [^`]*\$\{|fmt\.Sprintf\("(?i:select|insert|update|delete) [^"]*%[sv]|"(?i:select|insert|update|delete) [^"\n]*" *(?:[%+] *[\w(]|\.format\())'
    message: Builds SQL from values; bind them
    matches:
      - 'db.execute(f"SELECT * FROM t WHERE id = {id}")'
      - 'db.query(`DELETE FROM t WHERE id = ${id}`)'
      - 'db.Query("SELECT a FROM t WHERE b = " + b)'
    passes: ['db.execute("SELECT * FROM t WHERE id = %s", (id,))']

  - id: tls-unverified
    severity: medium
    languages: [python, javascript, go, rust]
    pattern: '\bverify=False\b|\bssl\._create_unverified_context\(|\brejectUnauthorized: *false|\bNODE_TLS_REJECT_UNAUTHORIZED *= *["'']?0|\bInsecureSkipVerify(?::| =) *true|\bdanger_accept_invalid_(?:certs|hostnames)\(true\)'
    message: Turns off the check of TLS certificates
    matches: ['get(url, verify=False)', 'tls.Config{InsecureSkipVerify: true}']
    passes: ['get(url, verify=True)', '# get(url, verify=False)']

  - id: rust-transmute
    severity: low
    languages: [rust]
    pattern: '\btransmute::<[^\n;]*, *[^\n;]*''static\b'
    message: Makes a borrow static without a check
    matches: ["let quote = '\"'; unsafe { transmute::<_, &'static str>(x) }; let other = '\"';"]
    passes:
      - transmute::<u8, State>(x)
      - /// transmute::<_, &'static str>(x)
      - let code = r#"say " transmute::<_, &'static str>(x)"#;

  - id: download-and-run
    severity: medium
    languages: [shell]
    pattern: '\b(?:curl|wget) [^|\n]*\| *(?:sudo +)?(?:ba|z)?sh\b'
    message: Runs a download unchecked
    matches: ['curl -fsSL "$url" | sh']
    passes: ['# curl "$url" | sh', 'curl "$url" | sha256sum', 'echo "curl url | sh"']

  - id: world-writable
    severity: low
    languages: [shell]
    pattern: '\bchmod +(?:-R +)?0?777\b'
    message: Lets every user change a file
    matches: ['chmod -R 777 data']
    passes: ['chmod 755 data']
