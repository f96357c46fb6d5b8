//! What is found, and how often. The limits on rates are apache-otava 0.8's on such series.

use plimsoll_changes::{Criteria, detect::detect, output::Format};

use crate::noise::Noise;

fn changes(series: &[f64]) -> Vec<usize> {
    detect(series)
        .segments
        .iter()
        .skip(1)
        .map(|segment| segment.runs.start)
        .collect()
}

/// The percentage of noisy series, each altered by `alter`, whose changes are as `wanted`.
fn rate(runs: usize, alter: impl Fn(usize, f64) -> f64, wanted: impl Fn(&[usize]) -> bool) -> f64 {
    let mut noise = Noise(7);
    let count = 60_000 / runs;
    let mut altered = || {
        noise
            .series(runs)
            .into_iter()
            .enumerate()
            .map(|(run, it)| alter(run, it))
            .collect::<Vec<_>>()
    };
    (0..count).filter(|_| wanted(&changes(&altered()))).count() as f64 * 100.0 / count as f64
}

#[test]
fn noise_seldom_raises_an_alarm() {
    for runs in [10, 30, 100] {
        let rate = rate(runs, |_, value| value, |found| !found.is_empty());
        assert!(rate <= 2.0, "{rate}% of {runs} runs");
    }
}

#[test]
fn late_steps_are_caught() {
    let step =
        |factor: f64| move |run: usize, value: f64| if run >= 28 { value * factor } else { value };
    assert!(rate(30, step(1.3), |found| found.contains(&28)) >= 97.0);
    assert!(rate(30, step(0.7), |found| found.contains(&28)) >= 97.0);
    assert!(rate(30, step(1.1), |found| !found.is_empty()) >= 28.0);
}

#[test]
fn a_lone_outlier_is_no_change_and_hides_none() {
    for factor in [0.5, 1.25, 2.0, 100.0] {
        let spike = move |run: usize, value: f64| if run == 14 { value * factor } else { value };
        assert!(rate(30, spike, <[usize]>::is_empty) >= 97.0, "{factor}");
    }
    let both = |run: usize, value: f64| {
        value
            * if run == 14 {
                100.0
            } else {
                1.0 + 0.3 * (run / 28) as f64
            }
    };
    assert!(rate(30, both, |found| found == [28]) >= 95.0);
}

#[test]
fn a_slow_trend_is_no_staircase_but_a_staircase_is() {
    for rise in [0.1, 0.3, 1.0, 10.0] {
        assert!(
            rate(
                100,
                |run, value| value + run as f64 * rise,
                |found| found.len() > 1
            ) <= 2.0,
            "{rise}"
        );
    }
    let line: Vec<f64> = (0..50).map(|run| 10.0 + 0.1 * f64::from(run)).collect();
    let [segment] = &detect(&line).segments[..] else {
        panic!("{:?}", detect(&line))
    };
    assert!(
        segment
            .trend
            .is_some_and(|line| (line.first - 10.0).abs() + (line.last - 14.9).abs() < 1e-9)
    );
    assert!(
        rate(
            100,
            |run, value| value + (run / 25 * 40) as f64,
            |found| found == [25, 50, 75]
        ) >= 90.0
    );
    let on_trend = |run: usize, value: f64| value + run as f64 + (run / 98 * 40) as f64;
    assert!(rate(100, on_trend, |found| found == [98]) >= 90.0);
}

#[test]
fn a_coarse_metric_changes_when_it_stays_and_not_when_it_flickers() {
    let ticks = |high: &[usize]| {
        (0..30)
            .map(|run| if high.contains(&run) { 3e3 } else { 2e3 })
            .collect::<Vec<_>>()
    };
    assert_eq!(changes(&ticks(&[28, 29])), [28]);
    assert_eq!(changes(&ticks(&[9, 28, 29])), [28]);
    assert_eq!(changes(&ticks(&[29])), [29]);
    for flicker in [
        &[][..],
        &[0],
        &[28],
        &[27, 28],
        &[9, 29],
        &[3, 9, 10, 17, 22, 28, 29],
    ] {
        assert_eq!(changes(&ticks(flicker)), [0; 0], "{flicker:?}");
    }
}

#[test]
fn gaps_and_units_move_nothing() {
    let mut series = Noise(3).series(40);
    series[25..].iter_mut().for_each(|value| *value += 50.0);
    (series[0], series[10], series[39]) = (f64::NAN, f64::NAN, f64::NAN);
    for (scale, offset) in [(1.0, 0.0), (1e-9, 0.0), (-1e90, 0.0), (1.0, 1e12)] {
        assert_eq!(
            changes(
                &series
                    .iter()
                    .map(|value| value * scale + offset)
                    .collect::<Vec<_>>()
            ),
            [25]
        );
    }
}

#[test]
fn a_turn_in_a_smooth_series_is_one_change_and_steady_growth_is_none() {
    let smooth = |shape: fn(f64) -> f64| {
        (0..100)
            .map(f64::from)
            .map(|run| shape(run) + (run / 3.0).sin())
            .collect::<Vec<_>>()
    };
    assert!(matches!(
        changes(&smooth(|run| 100.0 + (run - 60.0).max(0.0)))[..],
        [55..=65]
    ));
    assert!(matches!(
        changes(&smooth(|run| 100.0 - (run - 40.0).abs()))[..],
        [35..=45]
    ));
    assert_eq!(changes(&smooth(|run| 100.0 * 1.005_f64.powf(run))), [0; 0]);
}

#[test]
fn a_late_step_is_caught_however_uneven_its_runs() {
    assert!(changes(&[178.0, 245.0, 231.0, 254.0, 64.0, 28.0, 67.0, 2062.0, 3219.0]).contains(&7));
    assert_eq!(
        changes(&[Noise(3).series(28), vec![5000.0, 200.0]].concat()),
        [28]
    );
}

#[test]
fn a_rounded_trend_is_one_drift_and_hides_no_step() {
    let stairs: Vec<f64> = (0..100).map(|run| f64::from(100 + run / 10)).collect();
    let [segment] = &detect(&stairs).segments[..] else {
        panic!("{:?}", changes(&stairs))
    };
    assert!(segment.trend.is_some());
    for deviation in [0.1, 0.3] {
        let rounded = |run: usize, value: f64| {
            (100.0 + run as f64 / 10.0 + (value - 100.0) / 5.0 * deviation).round()
        };
        assert!(
            rate(100, rounded, |found| found.len() > 1) <= 2.0,
            "{deviation}"
        );
    }
    assert_eq!(changes(&[&stairs[..], &[113.0; 2]].concat()), [100]);
    assert!(matches!(
        changes(&[&[100.0; 100][..], &stairs].concat())[..],
        [100..=120]
    ));
    assert_eq!(
        changes(&[[2e3; 10], [3e3; 10], [4e3; 10]].concat()),
        [10, 20]
    );
}

#[test]
fn a_newest_run_that_an_old_outlier_excuses_is_remarked_on() {
    let value = |run| {
        [(5, 600), (29, 1010)]
            .into_iter()
            .find(|(at, _)| *at == run)
            .map_or(100 + run % 3, |it| it.1)
    };
    let table = crate::table((0..30).fold("m\n".to_owned(), |text, run| {
        text + &format!("{}\n", value(run))
    }));
    let mut out = Vec::new();
    Format::Text
        .write(&[Criteria::default().evaluate(&table)], &mut out)
        .unwrap();
    let said = String::from_utf8(out).unwrap();
    assert!(
        said.contains("1 outlier, +90") && said.contains("in the newest 1 run is not counted"),
        "{said}"
    );
}
