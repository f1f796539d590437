//! What counts as the same function, the same measure, and a sample.

use stackreel::diff::DiffError;
use stackreel::pipeline::{Selection, ValueType};
use stackreel::sinks::Format;

use super::*;

fn waits() -> View {
    View::new("off-cpu", ValueType::new("offcpu", "nanoseconds"))
}

#[track_caller]
fn assert_unchanged(base: &Profile, new: &Profile) {
    let diff = gate().run(base, new).unwrap();
    let moved: Vec<_> =
        diff.changes().iter().filter(|it| (it.base, it.base_own) != (it.new, it.new_own)).collect();
    assert!(!diff.changes().is_empty() && moved.is_empty(), "{moved:?}");
}

#[test]
fn a_profile_equals_itself_in_every_format() {
    for name in ["demo.reel", "shapes.reel", "stripped.reel"] {
        let profile = replay_fixture(name);
        let converted = |format| profile_of(from_bytes(&render(&profile, format)).unwrap());
        let all = [converted(Format::Pprof), converted(Format::Folded), profile.clone()];
        all.iter().for_each(|base| all.iter().for_each(|new| assert_unchanged(base, new)));
    }
}

#[test]
fn functions_match_across_rebuilds_and_renamed_programs() {
    assert_unchanged(
        &folded("old;_start;main;parse.isra.0;old+0x10 901\nold;_start;main;run (a.py:3);libz.so+0x1 500"),
        &folded("new;_start;main;parse.part.1;new+0x24 901\nnew;_start;main;run (a.py:7);libz.so.2+0x9 500"),
    );
}

#[test]
fn what_a_run_puts_into_a_name_makes_no_other_function() {
    for (base, new) in [
        ("Shop.pay_[j]", "Shop.pay_[0]"),
        ("Shop.pay:12_[i]", "Shop.pay:14_[1]"),
        ("Shop$$Lambda$14/0x0000000800c01234.run_[j]", "Shop$$Lambda$15/0x0000000801005678.run"),
        ("Shop$$Lambda.0x00007f0c3c000a00.run", "Shop$$Lambda.0x00007f9a10000c28.run"),
        ("Shop$$Lambda$1/834600351.run", "Shop$$Lambda$2/1418481495.run"),
        ("invoke/LambdaForm$MH/1831932724.invoke", "invoke/LambdaForm$MH.0x0000000800c00400.invoke"),
        ("reflect/GeneratedMethodAccessor12.invoke", "reflect/GeneratedMethodAccessor7.invoke"),
        ("jdk/proxy2/$Proxy41.pay", "jdk/proxy3/$Proxy9.pay"),
        ("Shop$$EnhancerBySpringCGLIB$$a1b2c3d4.pay", "Shop$$EnhancerBySpringCGLIB$$99e0f1.pay"),
        ("Shop$$FastClassByGuice$$10d2.invoke", "Shop$$FastClassByGuice$$77.invoke"),
        ("Shop$HibernateProxy$Ab3dEf9x.pay", "Shop$HibernateProxy$Zq81LmnO.pay"),
        ("[main tid=41];pay", "[pool-1-thread-2 tid=77];pay"),
        ("java-41/42;pay", "java-77/79;pay"),
        (
            "process 4:\"sh\";process 5:\"python\";thread (5): A;pay",
            "process 7:\"python\";thread (0x7F0A);pay",
        ),
        ("P41;T0:41;/ci/base/shop.py:pay:3", "P77;T0:78;/ci/new/shop.py:pay:4"),
        ("<frozen site>:main:3", "<frozen site>:main:9"),
        ("pay (shop/cart.py:3)", "pay (shop/cart.py:4)"),
        ("block in pay - /ci/base/shop.rb:3", "block in pay - /ci/new/shop.rb:4"),
        ("#<Class:0x000055d0c0ffee00>#pay - a.rb:3", "#<Class:0x00007f31a2b3c4d8>#pay - a.rb:3"),
        ("_app_cart_html_erb___4127_1180", "_app_cart_html_erb__93_2260"),
        ("JS:~pay /ci/base/shop.js:1:13", "LazyCompile:*pay /ci/new/shop.js:2:13"),
        ("Eval:~ /app/shop.js:1:1", "JS:^ /app/shop.js:1:1"),
        ("JS:pay-3-liftoff", "JS:pay-3-turbofan"),
        ("void [shop] Shop::Pay()[QuickJitted]", "void [shop] Shop::Pay()[OptimizedTier1]"),
        ("[perf-41.map];[jitted-41-7.so];0x7f31a2b3;pay+26", "[perf-77.map];[jitted-77-9.so];0x7e00;pay+31"),
    ] {
        assert_unchanged(&folded(&format!("{base} 701\nrest 300")), &folded(&format!("{new} 701\nrest 300")));
    }
}

#[test]
fn functions_with_like_names_stay_apart() {
    for (base, new) in [
        ("Shop.lambda$pay$0_[j]", "Shop.lambda$pay$1"),
        ("Cart$$Lambda$1/0x0000000800c01234.run", "Shop$$Lambda.run"),
        ("sha1", "sha256"),
        ("main;T1", "T2"),
        ("shop.py:pay:3", "shop.py:ship"),
        ("pay (a/cart.py:3)", "pay (b/cart.py)"),
        ("example.com/a/b.F", "example.com/c/b.F"),
    ] {
        let diff = gate().run(
            &folded(&format!("main;{base} 701\nrest 300")),
            &folded(&format!("main;{new} 701\nrest 300")),
        );
        assert!(
            diff.unwrap().changes().iter().any(|it| it.name == new && (it.base, it.new) == (0, 701)),
            "{new}"
        );
    }
}

#[test]
fn fractions_are_compared_at_their_value() {
    assert_unchanged(&folded("a 7\nb 3"), &folded("a 6.75\na 0.25\nb 3"));
    let diff = gate().run(&folded("a 700\nb 300.5"), &folded("a 700.125\nb 900")).unwrap();
    assert_eq!((regressions(&diff), diff.wholes()), (vec!["b"], [1_000_500, 1_600_125]));
    assert_eq!(diff.value().amount(diff.wholes()[0]), "1000.5");
}

#[test]
fn offsets_in_one_build_stay_apart() {
    let profile = replay_fixture("stripped.reel");
    let diff = gate().run(&profile, &profile).unwrap();
    assert!(diff.changes().len() > 10 && diff.changes().iter().all(|it| it.name.starts_with("stripped+0x")));
}

#[test]
fn a_recursive_function_counts_once_and_the_innermost_cause_comes_first() {
    let diff = gate()
        .run(&folded("main;a;a;b 1001\nmain;c 3000"), &folded("main;a;a;b 1001\nmain;a 900\nmain;c 3000"));
    let diff = diff.unwrap();
    assert_eq!(regressions(&diff), ["a", "main"]);
    let a = &diff.changes()[0];
    assert_eq!((a.base, a.new, a.base_own, a.new_own, a.growth), (1001, 1901, 0, 900, 90_000.0 / 4001.0));
}

#[test]
fn real_growth_within_the_allowance_passes() {
    let diff = gate().run(&folded("a 10001\nb 900000"), &folded("a 40001\nb 900000")).unwrap();
    assert!(diff.changes()[0].is_significant && regressions(&diff).is_empty());
}

#[test]
fn shares_ignore_the_length_of_a_run() {
    let (base, longer, shifted) =
        (folded("a 1001\nb 1000"), folded("a 3001\nb 3000"), folded("a 401\nb 600"));
    assert_eq!(regressions(&gate().run(&base, &longer).unwrap()).len(), 2);
    assert_eq!(regressions(&gate().normalize(true).run(&base, &longer).unwrap()), [""; 0]);
    assert_eq!(regressions(&gate().normalize(true).run(&base, &shifted).unwrap()), ["b"]);
}

#[test]
fn folded_values_are_divided_by_their_common_divisor() {
    let diff = gate().run(&folded("a 9000000\nb 11000000"), &folded("a 11000000\nb 9000000")).unwrap();
    assert!(regressions(&diff).is_empty() && diff.warnings().any(|it| it.contains("divided by 1000000")));
}

#[test]
fn austins_times_count_as_samples_of_its_interval() {
    let grown = |mode| {
        let run =
            |time| folded(&format!("# interval: 5000\n# mode: {mode}\na.py:f:1 {time}\na.py:g:2 300007"));
        gate().run(&run(41_540), &run(78_821)).unwrap().regressions().count()
    };
    assert_eq!((grown("wall"), grown("memory")), (0, 1));
}

#[test]
fn many_longer_waits_are_evidence_and_one_is_not() {
    let grown = |count| {
        let [base, new] = [1000, 2000].map(|weight| counted(waits(), [("read", count, weight)]));
        gate().run(&base, &new).unwrap().regressions().count()
    };
    assert_eq!((grown(1), grown(200)), (0, 1));
}

#[test]
fn a_mark_never_trips_the_gate_but_gets_a_warning() {
    let diff = gate().run(&folded("a 1001\nb 1000"), &folded("[truncated];a 1001\nb 1000")).unwrap();
    assert!(regressions(&diff).is_empty() && diff.warnings().any(|it| it.contains("more truncated stacks")));
}

#[test]
fn stacks_that_are_no_longer_truncated_are_no_regression_and_hide_no_real_one() {
    let base = folded("main;work;read 6001\n[truncated];read 3000\nmain;sum 1000");
    let failed = |new: &str| regressions(&gate().run(&base, &folded(new)).unwrap()).join(" ");
    assert_eq!(failed("main;work;read 9001\nmain;sum 1000"), "");
    assert!(failed("main;work;read 9001\nmain;sum 2500").contains("sum"));
}

#[test]
fn decimals_change_neither_the_same_numbers_nor_a_stated_interval() {
    let judge = |head: &str, digits: &str| {
        let [base, new] = [100, 500].map(|it| folded(&format!("{head}m;b 200\nm;a {it}{digits}\n")));
        let diff = gate().run(&base, &new).unwrap();
        (diff.outcome(), diff.warnings().map(String::from).collect::<Vec<_>>())
    };
    for (short, long) in [(".5", ".500"), ("", ".000"), (".5", ".50000000000000000000e0")] {
        assert_eq!(judge("", short), judge("", long));
    }
    for digits in [".5", ".501"] {
        assert_eq!(judge("# interval: 100\n", digits), judge("# interval: 100\n", ""));
    }
}

#[test]
fn an_empty_profile_gets_a_warning() {
    let [empty, full] = [0, 500].map(|count| counted(waits(), [("read", count, 1000)]));
    assert_eq!(regressions(&gate().run(&empty, &full).unwrap()), ["read"]);
    for comparison in [gate(), gate().normalize(true)] {
        let diff = comparison.run(&full, &empty).unwrap();
        assert!(regressions(&diff).is_empty() && diff.warnings().any(|it| it.contains("has no samples")));
    }
}

#[test]
fn the_gate_refuses_a_side_that_was_not_measured() {
    let [empty, full] = [0, 500].map(|count| counted(View::on_cpu(1000), [("parse", count, 1000)]));
    for (base, new, side) in [(&full, &empty, "new"), (&empty, &full, "base"), (&empty, &empty, "base")] {
        let error = gate().names("base", "new").run(base, new).unwrap_err();
        assert!(error.to_string().starts_with(&format!("{side} has no samples of on-cpu")), "{error}");
        assert!(Comparison::new().run(base, new).is_ok());
    }
    assert!(gate().run_many([&full, &full], [&full, &empty]).is_ok());
}

#[test]
fn the_gate_needs_samples_of_the_counters_that_every_program_spends() {
    let cases = [
        ("cycles", 0, true),
        ("cycles", 1, false),
        ("instructions:u", 1000, true),
        ("major-faults", 0, false),
    ];
    for (name, period, is_refused) in cases {
        let mut view = View::new(name, stackreel::pipeline::ValueType::new(name, "count"));
        view.period = period;
        let [empty, full] = [0, 500].map(|count| counted(view.clone(), [("parse", count, 1000)]));
        assert_eq!(gate().run(&full, &empty).is_err(), is_refused, "{name} {period}");
    }
}

#[test]
fn a_view_of_waits_may_be_empty_unless_there_is_a_sign_that_nothing_was_measured() {
    let [empty, full] = [0, 500].map(|count| counted(waits(), [("read", count, 1000)]));
    assert_eq!(gate().run(&empty, &empty).unwrap().outcome(), Some(stackreel::diff::Outcome::Passed));
    assert!(matches!(gate().normalize(true).run(&empty, &full), Err(DiffError::NoSamples { .. })));
    let blank = profile_of(recording("t", [Event::View(Box::new(waits()))]));
    let result = gate().select(Selection::of_view("off-cpu")).run(&full, &blank);
    assert!(matches!(result, Err(DiffError::NoSamples { .. })));
}

#[test]
fn unlike_views_or_units_are_an_error_that_names_both() {
    let (cpu, waits) = (replay_fixture("demo.reel"), counted(waits(), [("read", 9, 1000)]));
    let mut counts = Selection::default();
    counts.value = Some("samples".into());
    for comparison in [gate(), gate().select(counts.clone())] {
        let error = comparison.names("a.reel", "b.reel").run(&cpu, &waits).unwrap_err().to_string();
        assert!(["on-cpu", "off-cpu", "a.reel", "b.reel"].iter().all(|it| error.contains(it)), "{error}");
    }
    let few = folded("main;merge 169\nmain;churn 277");
    assert!(matches!(gate().run(&cpu, &few), Err(DiffError::UnknownUnit { .. })));
    assert_eq!(gate().select(counts).run(&cpu, &few).unwrap().wholes(), [446, 446]);
    let missing = gate().select(Selection::of_view("heap")).run(&cpu, &cpu);
    assert!(matches!(missing, Err(DiffError::Select { .. })));
}

#[test]
fn negative_and_extreme_values_are_written_or_refused_in_words() {
    let base = folded(&format!("a {0}\nb {0}\na;c -7", i64::MAX));
    for new in [folded("a -5\nb 5"), folded(&format!("a {}\nd 1", i64::MIN))] {
        let diff = gate().run(&base, &new).unwrap();
        assert!(diff.changes().iter().all(|it| (0.0..=0.5).contains(&it.p_value)), "{:?}", diff.changes());
        for (_, format) in stackreel::diff::DiffFormat::ENDINGS {
            let error = diff.write(*format, &mut Vec::new()).err().map(|error| error.to_string());
            assert!(
                error.as_ref().is_none_or(|it| it.contains("more than a flame graph can show")),
                "{error:?}"
            );
        }
    }
}
