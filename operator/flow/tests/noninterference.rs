//! Properties of plans, over seeded random policies and calls.

use germline_flow::{
    Arguments, Endpoint, EndpointOptions, File, Filter, FromArgument, Input, Policy, Sink, SinkVolume, Source, Tool,
    Treatment, View, Volume,
};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

/// The last is in no schema.
const ARGUMENTS: [&str; 5] = ["a", "b", "c", "url", "extra"];

fn tool(rng: &mut StdRng) -> Tool {
    let kinds =
        [json!({"type": "string"}), json!({"type": "integer"}), json!({"enum": [1, 2]}), json!({"format": "uri"})];
    let properties: Arguments =
        ARGUMENTS[..4].iter().map(|name| (name.to_string(), kinds.choose(rng).unwrap().clone())).collect();
    let required: Vec<_> = ARGUMENTS[..4].iter().filter(|_| rng.random()).collect();
    Tool::new("tool", &json!({"properties": properties, "required": required}))
}

fn policy(rng: &mut StdRng) -> Policy {
    let file =
        |name: &str| File { name: name.into(), mount_path: format!("/{name}"), volume: Volume::ConfigMap(name.into()) };
    let files = ["f", "g"][..rng.random_range(0..3)].iter().map(|name| file(name)).collect::<Vec<_>>();
    let count = rng.random_range(1..5);
    let sink = |number| {
        let mut sink = Sink {
            name: format!("s{number}"),
            one_way: rng.random_bool(0.2),
            allow_stand_ins: rng.random_bool(0.9),
            ..Sink::default()
        };
        sink.tools = Filter::new(rng.random_bool(0.1).then(Vec::new), vec![]);
        sink.endpoints.push(Endpoint::parse(&format!("https://s{number}.example")).unwrap());
        sink.from_arguments.extend(
            rng.random_bool(0.2).then(|| FromArgument { argument: "url".into(), options: EndpointOptions::default() }),
        );
        let store =
            SinkVolume { mount_path: "/state".into(), claim: format!("c{number}"), sub_path: None, read_only: false };
        sink.volumes.extend(rng.random_bool(0.1).then_some(store));
        let generosity = rng.random();
        sink.receives.all_arguments = rng.random_bool(generosity);
        let sources = (ARGUMENTS.map(|name| Source::Argument(name.into())).into_iter())
            .chain(files.iter().map(File::source))
            .chain([Source::Input])
            .chain((0..count).map(|other| Source::Sink(format!("s{other}"))));
        sink.receives.sources = sources.filter(|_| rng.random_bool(generosity)).chain([sink.source()]).collect();
        sink
    };
    let sinks = (0..count).map(sink).collect();
    Policy {
        sinks,
        files,
        input: rng.random_bool(0.2).then_some(Input::Sampling).into_iter().collect(),
        ..Policy::default()
    }
}

fn call(rng: &mut StdRng) -> Arguments {
    let values = [
        json!("withheld"),
        json!(1),
        json!(null),
        json!("https://one.example"),
        json!(["http://s0.example", "two.example:8"]),
        json!({"k": []}),
    ];
    let mut arguments: Vec<(String, Value)> =
        ARGUMENTS.map(|name| (name.into(), values.choose(rng).unwrap().clone())).into();
    arguments.shuffle(rng);
    arguments.into_iter().filter(|_| rng.random_bool(0.7)).collect()
}

/// Runs a property on policies that are accepted, and makes sure that there are many.
fn for_many(mut property: impl FnMut(&mut StdRng, &Policy, &Tool)) {
    let mut accepted = 0;
    for seed in 0..30_000 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (policy, tool) = (policy(rng), tool(rng));
        if policy.check().is_ok() && policy.check_tool(&tool).is_ok() {
            accepted += usize::from(policy.sinks.len() > 1);
            property(rng, &policy, &tool);
        }
    }
    assert!(accepted > 1000, "only {accepted} policies with several sinks were accepted");
}

/// All of a view, with the order of its keys.
fn inputs(policy: &Policy, tool: &Tool, call: &Arguments, sink: &Sink) -> String {
    format!("{:?}", policy.plan(tool, call).unwrap().views.iter().find(|view| view.pool() == sink.name).unwrap())
}

#[test]
fn calls_that_agree_on_a_sinks_view_give_its_copy_identical_inputs() {
    let mut told_apart = 0;
    for_many(|rng, policy, tool| {
        for sink in policy.sinks_of(tool) {
            let (first, other) = (call(rng), call(rng));
            let received = |name: &String| sink.receives.has(&Source::Argument(name.clone()));
            let withheld = other.clone().into_iter().filter(|(name, _)| !received(name));
            let second = withheld.chain(first.clone().into_iter().filter(|(name, _)| received(name)).rev()).collect();
            assert_eq!(inputs(policy, tool, &first, sink), inputs(policy, tool, &second, sink));
            // Control: the comparison does see what is received.
            told_apart += usize::from(inputs(policy, tool, &first, sink) != inputs(policy, tool, &other, sink));
        }
    });
    assert!(told_apart > 1000);
}

#[test]
fn a_host_from_an_argument_belongs_to_one_sink_and_never_to_a_fixed_endpoints() {
    let web = |name: &str| {
        let from_arguments = vec![FromArgument { argument: "url".into(), options: EndpointOptions::default() }];
        let receives = germline_flow::Receives { all_arguments: true, sources: [Source::Sink(name.into())].into() };
        Sink { name: name.into(), from_arguments, receives, ..Sink::default() }
    };
    let idle = Sink {
        tools: Filter::new(Some(vec![]), vec![]),
        endpoints: vec![Endpoint::parse("https://idle.example/v1").unwrap()],
        ..Sink::default()
    };
    let policy = Policy { sinks: vec![web("a"), web("b"), idle], ..Policy::default() };
    for (url, senders) in [("https://one.example", 1), ("https://idle.example", 0)] {
        let plan =
            policy.plan(&Tool::new("t", &json!({})), &Arguments::from_iter([("url".into(), url.into())])).unwrap();
        let origin = germline_flow::Origin::of(url).unwrap();
        let sends =
            |view: &&View| view.route(&origin, "POST", "/v1").is_ok_and(|found| found.treatment == Treatment::Send);
        assert_eq!(plan.views.iter().filter(sends).count(), senders);
    }
}

#[test]
fn a_copy_is_replayed_only_from_copies_whose_view_is_within_its_own() {
    for_many(|rng, policy, tool| {
        let arguments = call(rng);
        let plan = policy.plan(tool, &arguments).unwrap();
        let sources = || plan.sources.iter().cloned().chain(ARGUMENTS.map(|name| Source::Argument(name.into())));
        for view in &plan.views {
            for other in view.replayed().map(|name| plan.views.iter().find(|other| other.pool() == name).unwrap()) {
                assert!(sources().all(|source| !other.has(&source) || view.has(&source)));
            }
        }
    });
}

#[test]
fn the_answering_copy_has_the_whole_call_each_sink_has_one_copy_and_every_copy_has_a_pool() {
    for_many(|rng, policy, tool| {
        let arguments = call(rng);
        let plan = policy.plan(tool, &arguments).unwrap();
        let answering = &plan.views[plan.answering];
        assert_eq!((answering.arguments(), answering.files()), (&arguments, &policy.files[..]));
        for sink in policy.sinks_of(tool) {
            let treatment = |view: &View| view.route(&sink.endpoints[0].origin, "GET", "/").unwrap().treatment;
            assert_eq!(plan.views.iter().filter(|view| treatment(view) == Treatment::Send).count(), 1);
            assert_ne!(treatment(answering), Treatment::Fail);
            assert!(sink.volumes.is_empty() || answering.pool() == sink.name);
        }
        assert!(policy.input.is_empty() || answering.has(&Source::Input));
        assert_eq!(
            policy.needs(tool, &arguments).unwrap(),
            (plan.views.iter().map(View::pool).collect(), plan.answering)
        );
        let pools = policy.pools(std::slice::from_ref(tool));
        assert!(plan.views.iter().all(|view| pools.contains(&view.sink().map(|sink| sink.name.as_str()))));
    });
}

#[test]
fn prompts_and_resources_reach_only_the_sinks_that_list_them_and_completions_only_those_with_every_argument() {
    let sink = |name: &str, all_arguments| {
        let sources = [Source::Sink(name.into()), Source::Argument("argument".into())].into();
        let (receives, prompts) = (germline_flow::Receives { all_arguments, sources }, Some(Filter::default()));
        Sink { name: name.into(), receives, prompts, one_way: true, ..Sink::default() }
    };
    let policy = Policy { sinks: vec![sink("all", true), sink("some", false)], ..Policy::default() };
    let prompt = Tool::prompt("p", &json!([{"name": "topic", "required": true}]));
    let served = |tool: &Tool| policy.sinks_of(tool).iter().map(|sink| sink.name.as_str()).collect::<Vec<_>>();
    assert_eq!(
        [&prompt, &prompt.completion(), &Tool::template("a://{b}")].map(served),
        [&["all", "some"][..], &["all"], &[]]
    );

    let plan = policy.plan(&prompt, &Arguments::from_iter([("topic".into(), "mine".into())])).unwrap();
    assert_eq!(plan.views.iter().map(|view| view.arguments()["topic"] == "mine").collect::<Vec<_>>(), [true, false]);
}
