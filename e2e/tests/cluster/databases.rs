//! Servers that reach real databases and object stores with no real secret in their copies.

use anyhow::{Context, Result};
use germline_e2e::servers::{IMAGE, PROBE_NODE, TEAM_IMAGE, documented, probe, with};
use germline_e2e::{Certificate, Daemon, MockSink, Reply, TestNamespace, cluster, eventually, node, text, unique};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::assert_has;

/// Whether any process in the server's pods has the text in its memory.
async fn any_copy_holds(space: &TestNamespace, server: &str, needle: &str) -> Result<bool> {
    let pods = space.pods(server, "copy").await?;
    Ok(pods.iter().flat_map(node::processes).any(|process| process.memory_holds(needle).unwrap_or(false)))
}

#[tokio::test]
async fn germline_logs_in_to_postgresql_for_the_forks_of_dbhub() -> Result<()> {
    const NOBODY: u32 = 65534;
    const HOST: &str = "postgres.corp.example";
    let (space, password) = (TestNamespace::new("dbhub").await?, unique("p"));
    // The cluster's own folder is root's, and PostgreSQL does not run as root.
    let folder = std::env::temp_dir().join(&space.name);
    let as_nobody = |program: &str| {
        let mut command = Command::new(cluster::tool(program)?);
        command.uid(NOBODY).gid(NOBODY).current_dir("/").arg("-D").arg(folder.join("data"));
        anyhow::Ok(command)
    };
    std::fs::create_dir(&folder)?;
    std::fs::write(folder.join("password"), &password)?;
    std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY))?;
    let made = as_nobody("initdb")?
        .args(["-U", "shop", "--no-sync", "-A", "scram-sha-256", "--pwfile"])
        .arg(folder.join("password"))
        .output()
        .await?;
    assert!(made.status.success(), "{made:?}");
    let tls = Certificate::new(HOST)?;
    for (name, content) in [
        ("pg_hba.conf", "hostssl all all all scram-sha-256\n"),
        ("server.crt", &tls.certificate),
        ("server.key", &tls.key),
    ] {
        let path = folder.join("data").join(name);
        std::fs::write(&path, content)?;
        std::os::unix::fs::chown(&path, Some(NOBODY), Some(NOBODY))?;
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    let address = Daemon::address(HOST, 203, 5432).await?;
    let postgres =
        Daemon::start(as_nobody("postgres")?.args(["-F", "-l", "-k", "", "-h", &address.ip().to_string()]), address)
            .await?;

    space.secret_with("shop", json!({"password": password, "wrong": "not-the-password"})).await?;
    space.ca_bundle("postgres-ca", &tls.ca).await?;
    let spec = with(documented("databases")?, json!({"image": IMAGE}));
    let changed = |pointer: &str, value: Value| {
        let mut spec = spec.clone();
        *spec.pointer_mut(&format!("/sinks/0{pointer}")).context("no such field")? = value;
        anyhow::Ok(spec)
    };
    space.declare("wrong", changed("/credentials/0/secretKeyRef/key", "wrong".into())?).await?;
    space.declare("untrusted", changed("/endpoints/0", json!({"url": format!("tcp://{HOST}:5432")}))?).await?;
    let plain = json!({"secretKeyRef": {"name": "shop", "key": "password"}, "env": "PASSWORD", "delivery": "Plain"});
    let sinks = json!([{"name": "database", "receives": ["all"], "endpoints": [{"url": format!("tcp://{HOST}:5432")}], "credentials": [plain]}]);
    let (mut caller, _) =
        tokio::try_join!(space.serve("dbhub", spec), space.serve("plain", probe(json!({"sinks": sinks}))))?;
    let sql = |text: &str| json!({"sql": text});
    caller
        .call("execute_sql", sql("create table orders (total int); insert into orders values (40), (2)"))
        .await?
        .json()?;
    let answer = caller
        .call(
            "execute_sql",
            sql("select sum(total) + 1000, (select version from pg_stat_ssl where pid = pg_backend_pid()) from orders"),
        )
        .await?;
    assert_has(&answer.0.to_string(), &["1042", "TLSv1.3", "Fork"]);
    // The second is the control.
    assert_eq!(
        [any_copy_holds(&space, "dbhub", &password).await?, any_copy_holds(&space, "plain", &password).await?],
        [false, true]
    );
    for (server, cause) in [("wrong", "password authentication failed"), ("untrusted", "certificate is not trusted")] {
        space.condition(server, "Stalled", "ServerExited").await?;
        assert_has(&space.caller(server)?.call("execute_sql", sql("select 1")).await?.text(), &[cause]);
    }
    drop(postgres);
    eventually(async || Ok(std::fs::remove_dir_all(&folder)?)).await
}

#[tokio::test]
async fn germline_signs_for_aws_api_mcp_server_at_a_real_s3_store_with_a_key_or_the_pods_identity() -> Result<()> {
    const HOST: &str = "s3.corp.example";
    let (space, key) = (TestNamespace::new("s3").await?, unique("key"));
    // The store checks a pod's token with the cluster's keys, as AWS does.
    let (keys, keys_url) =
        (cluster::get("/openid/v1/jwks").await?, format!("https://issuer.{}.example/keys", space.name));
    let discovery = json!({"issuer": "https://kubernetes.default.svc", "jwks_uri": keys_url});
    let issuer = MockSink::start(&space, "issuer", move |request| {
        Reply::json(if request.target == "/keys" { &keys } else { &discovery }.clone())
    })
    .await?;
    let (folder, tls) = (cluster::home(&format!("cluster/{}", space.name))?, Certificate::new(HOST)?);
    std::fs::create_dir_all(folder.join("CAs"))?;
    for (name, content) in [("public.crt", &tls.certificate), ("private.key", &tls.key), ("CAs/issuer.crt", &issuer.ca)]
    {
        std::fs::write(folder.join(name), content)?;
    }
    let (address, mut minio) = (Daemon::address(HOST, 205, 9000).await?, Command::new(cluster::tool("minio")?));
    minio.args(["server", "--address", ":9000", "--certs-dir"]).arg(&folder).arg(folder.join("data"));
    minio.envs([
        ("MINIO_ROOT_USER", "AKIAREALKEYID"),
        ("MINIO_ROOT_PASSWORD", &key),
        ("MINIO_BROWSER", "off"),
        ("MINIO_UPDATE", "off"),
    ]);
    let openid = [("CONFIG_URL", &*issuer.url("/")), ("CLIENT_ID", "sts.amazonaws.com"), ("ROLE_POLICY", "readonly")];
    let store = Daemon::start(
        minio.envs(openid.map(|(name, value)| (format!("MINIO_IDENTITY_OPENID_{name}"), value))),
        address,
    )
    .await?;
    let arn = eventually(async || {
        store
            .log()
            .split_whitespace()
            .find(|word| word.starts_with("arn:"))
            .map(String::from)
            .with_context(|| store.log())
    })
    .await?;

    space.secret_with("aws", json!({"id": "AKIAREALKEYID", "secret": key})).await?;
    space.kubectl("create serviceaccount reader").await?;
    let (url, mut spec) = (format!("https://{HOST}:9000"), with(documented("aws")?, json!({"image": TEAM_IMAGE})));
    let reference =
        MockSink::start(&space, "servicereference.us-east-1.amazonaws.com", |_| Reply::json(json!([]))).await?;
    // It imports a great deal, while other tests run.
    spec["startup"]["timeout"] = "3m".into();
    spec["sinks"][0]["endpoints"][0] = json!({"url": url, "caBundle": space.ca_bundle("store", &tls.ca).await?});
    spec["sinks"][0]["endpoints"][1]["caBundle"] = reference.endpoint("")["caBundle"].take();
    spec["env"].as_array_mut().context("no env")?.push(json!({"name": "AWS_ENDPOINT_URL", "value": url}));
    let with_role = |mut spec: Value, arn: &str| {
        spec["sinks"][0]["credentials"] = json!([]);
        spec["sinks"][0]["awsRole"] = json!({"arn": arn, "serviceAccountName": "reader", "stsURL": url});
        spec
    };
    let unknown =
        with_role(probe(json!({"sinks": spec["sinks"], "isolation": "Process"})), "arn:minio:iam:::role/unknown");
    let (mut keyed, mut role, mut unknown) = tokio::try_join!(
        space.serve("keyed", spec.clone()),
        space.serve("role", with_role(spec, &arn)),
        space.serve("unknown", unknown)
    )?;
    let status = space.status("keyed").await?;
    assert_eq!(status["copyMethod"], "Fork", "{}", status["copyMethodReason"]);
    let aws = |command: &str| json!({"cli_command": format!("aws s3api {command}")});
    for command in
        ["create-bucket --bucket notes", "put-object --bucket notes --key 'a b/ü+1.txt' --metadata topic=lunch"]
    {
        assert_has(&keyed.call("call_aws", aws(command)).await?.0.to_string(), &[r#""status_code\":200"#, "Fork"]);
    }
    assert_has(
        &role.call("call_aws", aws("head-object --bucket notes --key 'a b/ü+1.txt'")).await?.0.to_string(),
        &["lunch", "Fork"],
    );
    for region in ["us-east-1", "eu-central-1"] {
        let presign = json!({"cli_command": format!("aws s3 presign s3://notes/a.txt --region {region}")});
        assert_has(&keyed.call("call_aws", presign).await?.0.to_string(), &["presigned with a placeholder"]);
    }
    assert_has(&role.call("call_aws", aws("create-bucket --bucket more")).await?.text(), &["AccessDenied"]);
    assert_eq!(
        [
            any_copy_holds(&space, "keyed", &key).await?,
            any_copy_holds(&space, "keyed", "AWS_SECRET_ACCESS_KEY=germline").await?
        ],
        [false, true]
    );
    let refused = unknown.run("").await?;
    assert_eq!(refused.outcome(), "refused");
    assert_has(&refused.text(), &["role/unknown", "ServiceAccount reader"]);
    Ok(())
}

#[tokio::test]
async fn mongodbs_driver_finds_a_real_server_through_a_seed_list() -> Result<()> {
    let space = TestNamespace::new("mongo").await?;
    let (address, folder) = (
        Daemon::address("first.cluster.mongo.example", 206, 27018).await?,
        cluster::home(&format!("cluster/{}", space.name))?,
    );
    std::fs::create_dir(&folder)?;
    let mut mongod = Command::new(cluster::tool("mongod")?);
    mongod.args(["--nounixsocket", "--port=27018", "--bind_ip", &address.ip().to_string(), "--dbpath"]).arg(folder);
    let _mongod = Daemon::start(&mut mongod, address).await?;
    let sinks = json!([{"name": "database", "receives": ["all"], "endpoints": [{"url": "mongodb+srv://shop.cluster.mongo.example"}]}]);
    let mut caller = space
        .serve("probe", json!({"image": TEAM_IMAGE, "command": PROBE_NODE, "isolation": "Process", "sinks": sinks}))
        .await?;
    let code = |name: &str| {
        format!(
            "const {{MongoClient}} = require('/opt/team/node_modules/mongodb');
             const orders = (await MongoClient.connect('mongodb+srv://{name}.cluster.mongo.example/?tls=false')).db('shop').collection('orders');
             await orders.insertOne({{total: 42}});
             return [await orders.countDocuments(), await require('dns').promises.resolveTxt('{name}.cluster.mongo.example')]"
        )
    };
    for count in [1, 2] {
        assert_eq!(caller.run(&code("shop")).await?.json()?, json!([count, [["authSource=staff"]]]));
    }
    let other = caller.run(&code("other")).await?;
    assert_has(&text(other.meta("denied")), &["_mongodb._tcp.other.cluster.mongo.example"]);
    Ok(())
}
