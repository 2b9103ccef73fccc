-- One row per app, version and subject (named aspect or problem): a test of its rate k / n in the
-- version's first 14 days against the rate other_k / other_n in those of the previous version.
-- k counts reports and n readable reviews, up to early_until. n_reports and n_read cover all days.
-- version_order is null for the version 'unknown', which gets no verdict.
with versions as (
    select
        app_id,
        app_name,
        app_version,
        version_order,
        first_seen_on,
        if(version_order is not null, first_seen_on + 13, null) as early_until
    from app_versions
),

version_totals as (
    select
        versions.*,
        coalesce(sum(days.n_reviews), 0)::integer as n_reviews,
        coalesce(sum(days.n_opinion + days.n_no_opinion), 0)::integer as n_read,
        sum(if(days.day <= versions.early_until, days.n_opinion + days.n_no_opinion, 0))::integer
            as n
    from versions
    left join daily_review_counts as days using (app_id, app_version)
    group by all
),

comparable_versions as (
    select * from version_totals
    where is_comparable(n)
),

-- Each version with the nearest lower version that has enough early reviews for a test.
version_pairs as (
    select
        version_totals.*,
        comparable_versions.app_version as previous_version,
        comparable_versions.n as other_n
    from version_totals
    asof left join comparable_versions
        on
            version_totals.app_id = comparable_versions.app_id
            and coalesce(version_totals.version_order, 0) > comparable_versions.version_order
),

subject_counts as (
    select
        app_id,
        app_version,
        days.level,
        days.subject_id,
        sum(days.n_reports) as n_reports,
        sum(days.n_reports) filter (where days.day <= versions.early_until) as k
    from daily_report_counts as days
    inner join versions using (app_id, app_version)
    group by all
),

-- k and other_k are in separate rows here, and are summed in `counts`.
partial_counts as (
    select * from subject_counts
    union all by name
    select
        version_pairs.app_id,
        version_pairs.app_version,
        subject_counts.level,
        subject_counts.subject_id,
        subject_counts.k as other_k
    from version_pairs
    inner join subject_counts
        on
            version_pairs.app_id = subject_counts.app_id
            and version_pairs.previous_version = subject_counts.app_version
    -- Give every named aspect a row, even if it has no complaints.
    union all by name
    select
        version_pairs.app_id,
        version_pairs.app_version,
        'aspect' as level,
        aspects.aspect_id as subject_id
    from version_pairs
    cross join aspects
    where aspects.kind = 'named'
),

counts as (
    select
        version_pairs.*,
        partial_counts.level,
        partial_counts.subject_id,
        coalesce(sum(partial_counts.n_reports), 0)::integer as n_reports,
        coalesce(sum(partial_counts.k), 0)::integer as k,
        if(
            any_value(version_pairs.other_n) is null, null, coalesce(sum(partial_counts.other_k), 0)
        )::integer as other_k,
        true as is_covered,
        (partial_counts.level, date_trunc('month', version_pairs.first_seen_on)) as family,
        is_period_provisional(version_pairs.first_seen_on + 13, ranges.scraped_on) as is_provisional
    from partial_counts
    inner join version_pairs using (app_id, app_version)
    inner join app_date_ranges as ranges using (app_id)
    group by all
)

select * replace (if(version_order is not null, verdict, null) as verdict)
from compare_counts('counts')
where level = 'aspect' or n_reports > 0 or verdict = 'better'
