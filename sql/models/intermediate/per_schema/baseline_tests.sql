-- One row per app, segment, subject (named aspect or problem), grain and period: a test of its
-- rate k / n against the rate other_k / other_n in the baseline periods, excluding surge days.
-- k counts reports, and n readable reviews. `level` is 'aspect' or 'problem'. add_verdicts.sql
-- describes is_covered and family. partial_counts has k and other_k in separate rows.
-- later_start is the first day of the period that a baseline period is compared with.
with partial_counts as (
    select
        app_id,
        segment,
        level,
        subject_id,
        grain,
        period_start,
        k,
        0 as other_k
    from report_counts
    union all by name
    select
        counts.app_id,
        counts.segment,
        counts.level,
        counts.subject_id,
        grain,
        baselines.later_start as period_start,
        counts.non_surge_k as other_k
    from report_counts as counts
    inner join baseline_periods as baselines using (grain, period_start)
    -- Give every named aspect a row, even if it has no complaints.
    union all by name
    select
        periods.app_id,
        periods.segment,
        'aspect' as level,
        aspects.aspect_id as subject_id,
        periods.grain,
        periods.period_start
    from published_periods as periods
    cross join aspects
    where aspects.kind = 'named' and periods.grain in ('week', 'last_7_days')
),

totals as (
    select
        * exclude (k, other_k),
        sum(k) as k,
        sum(other_k) as other_k
    from partial_counts
    where
        segment in ('all', 'local')
        and grain not in ('day', 'all')
        and (level = 'problem' or grain in ('week', 'last_7_days'))
    group by all
),

counts as (
    select
        app_id,
        periods.app_name,
        segment,
        totals.level,
        totals.subject_id,
        grain,
        period_start,
        periods.n_reviews,
        zero_if_covered(totals.k, periods.coverage) as k,
        periods.n_read as n,
        if(baseline.baseline_n_read is null, null, coalesce(totals.other_k, 0))::integer as other_k,
        baseline.baseline_n_read as other_n,
        periods.is_covered and coalesce(baseline.is_baseline_covered, false) as is_covered,
        (totals.level, grain, period_start) as family,
        periods.coverage,
        periods.is_provisional,
        periods.is_latest
    from totals
    inner join published_periods as periods using (app_id, segment, grain, period_start)
    left join baseline_totals as baseline using (app_id, segment, grain, period_start)
)

select * from compare_counts('counts')
where level = 'aspect' or k > 0 or verdict = 'better'
