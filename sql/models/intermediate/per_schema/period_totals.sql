-- One row per app, segment, grain and period since the app's first review, with its review counts
-- and its coverage. n_read counts the readable reviews, and n_star_only the ratings without text.
-- missing_stars is the sum of 5 - stars, and missing_squares is the sum of its squares. is_local
-- marks the segment on which the app is compared with other apps.
-- A segment is a subset of an app's reviews (see segments.sql), and a grain is a period length.
-- is_whole is true if every app store of the segment is covered on every day of the period.
with review_totals as (
    select
        app_id,
        segments.segment,
        calendar.grain,
        calendar.period_start,
        sum(days.n_reviews) as n_reviews,
        sum(days.n_reviews) filter (where days.is_surge_day) as n_surge_reviews,
        sum(days.missing_stars)::double as missing_stars,
        sum(days.missing_squares) as missing_squares,
        sum(days.n_opinion) as n_opinion,
        sum(days.n_no_opinion) as n_no_opinion,
        sum(days.n_unknown_language) as n_unknown_language,
        sum(days.n_complaining) as n_complaining,
        -- Baselines exclude surge days.
        sum(days.n_opinion + days.n_no_opinion) filter (where not days.is_surge_day)
            as non_surge_n_read,
        sum(days.n_complaining) filter (where not days.is_surge_day) as non_surge_n_complaining,
        sum(days.n_reviews) filter (where not days.is_surge_day) as non_surge_n_reviews,
        sum(days.missing_stars) filter (where not days.is_surge_day) as non_surge_missing_stars
    from daily_review_counts as days
    inner join segments using (app_id, store)
    inner join calendar using (day)
    where is_in_segment(segments.segment, days.country)
    group by all
),

star_only_totals as (
    select
        star_only.app_id,
        calendar.grain,
        calendar.period_start,
        sum(star_only.n_star_only) as n_star_only
    from daily_star_only_counts as star_only
    inner join calendar using (day)
    group by all
),

totals as (
    select
        * exclude (is_whole),
        case
            when period_coverage.is_whole then 'full'
            when
                period_coverage.n_days_covered > 0 or review_totals.n_reviews > 0
                or star_only_totals.n_star_only > 0
                then 'partial'
            else 'none'
        end as coverage
    from period_coverage
    left join review_totals using (app_id, segment, grain, period_start)
    left join star_only_totals using (app_id, grain, period_start)
)

select
    totals.* replace (
        zero_if_covered(totals.n_reviews, totals.coverage) as n_reviews,
        zero_if_covered(totals.n_surge_reviews, totals.coverage) as n_surge_reviews,
        zero_if_covered(totals.n_star_only, totals.coverage) as n_star_only,
        zero_if_covered(totals.n_opinion, totals.coverage) as n_opinion,
        zero_if_covered(totals.n_no_opinion, totals.coverage) as n_no_opinion,
        zero_if_covered(totals.n_unknown_language, totals.coverage) as n_unknown_language,
        zero_if_covered(totals.n_complaining, totals.coverage) as n_complaining
    ),
    apps.app_name,
    apps.category,
    zero_if_covered(totals.n_opinion + totals.n_no_opinion, totals.coverage) as n_read,
    -- At least 75% of the days must be covered. The grain 'all' has no minimum.
    coalesce(totals.n_days_covered >= if(totals.grain = 'all', 0, 0.75) * totals.n_days, false)
        as is_covered,
    totals.segment = if(apps.is_multi_country, 'local', 'all') as is_local,
    is_period_provisional(totals.period_end, ranges.scraped_on) as is_provisional,
    getvariable('latest_review_date') between totals.period_start and totals.period_end as is_latest
from totals
inner join apps using (app_id)
inner join app_date_ranges as ranges using (app_id)
