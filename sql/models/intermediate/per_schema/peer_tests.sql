-- One row per app, subject (named aspect or problem), grain and period: a test of its rate k / n
-- against the mean rate of the other apps of its category. k counts reports, and n readable
-- reviews. is_peer marks the apps that count in that mean. peer_below and peer_above are its lower
-- and upper margins of error. add_verdicts.sql describes the other test columns.
-- The segment 'local' is a multi-country app's reviews from the country in apple.country. is_local
-- marks that segment for a multi-country app, and the segment 'all' for any other.
with candidate_periods as (
    select
        *,
        is_local and is_covered and is_enough(n_read) as is_peer
    from published_periods
    where segment in ('all', 'local') and grain in ('month', 'quarter', 'all', 'last_90_days')
),

-- One segment per app and period: 'local' for a multi-country app with enough local reviews.
app_periods as (
    select * from candidate_periods
    qualify row_number() over (
        partition by app_id, grain, period_start order by is_peer desc, segment asc
    ) = 1
),

reported_problems as (
    select distinct
        app_periods.category,
        grain,
        period_start,
        counts.subject_id
    from app_periods
    inner join report_counts as counts using (app_id, segment, grain, period_start)
    where counts.level = 'problem' and grain != 'month'
),

app_subjects as (
    select
        app_periods.*,
        'aspect' as level,
        aspects.aspect_id as subject_id
    from app_periods
    cross join aspects
    where aspects.kind = 'named'
    union all
    select
        app_periods.*,
        'problem',
        reported_problems.subject_id
    from app_periods
    inner join reported_problems
        on
            app_periods.category is not distinct from reported_problems.category
            and app_periods.grain = reported_problems.grain
            and app_periods.period_start = reported_problems.period_start
    where app_periods.n_read > 0
),

rates as (
    select
        app_subjects.*,
        zero_if_covered(counts.k, app_subjects.coverage) as n_reports,
        share(n_reports, app_subjects.n_read) as rate,
        rate - share_low(n_reports, app_subjects.n_read) as lower_margin,
        share_high(n_reports, app_subjects.n_read) - rate as upper_margin
    from app_subjects
    left join report_counts as counts
        using (app_id, segment, level, subject_id, grain, period_start)
),

-- Peers have equal weight, regardless of their number of reviews.
peer_comparisons as (
    select
        app_id,
        app_name,
        category,
        segment,
        level,
        subject_id,
        grain,
        period_start,
        n_reviews,
        n_reports as k,
        n_read as n,
        count(*) filter (where is_peer) over other_apps as n_peers,
        (sum(n_read) filter (where is_peer) over other_apps)::integer as other_n,
        (sum(n_reports) filter (where is_peer) over other_apps)::integer as other_k,
        avg(rate) filter (where is_peer) over other_apps as peer_rate,
        sqrt(sum(lower_margin ** 2) filter (where is_peer) over other_apps) / n_peers as peer_below,
        sqrt(sum(upper_margin ** 2) filter (where is_peer) over other_apps) / n_peers as peer_above,
        rate - peer_rate as gap,
        gap - combine_margins(lower_margin, peer_above) as low,
        gap + combine_margins(upper_margin, peer_below) as high,
        n_reports as test_k,
        -- The effective sample size of the mean of the peers' rates.
        n_peers ** 2 / sum(1 / n_read) filter (where is_peer) over other_apps as test_other_n,
        peer_rate * test_other_n as test_other_k,
        (level, grain, period_start) as family,
        is_covered,
        coverage,
        is_provisional,
        is_latest
    from rates
    window other_apps as (
        partition by category, level, subject_id, grain, period_start
        order by app_id
        rows between unbounded preceding and unbounded following exclude current row
    )
)

select * from add_verdicts('peer_comparisons')
where level = 'aspect' or k > 0 or verdict = 'better'
