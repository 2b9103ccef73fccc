-- One row per app, aspect and grain (period length): the published counts compared with an
-- independent recount of review_aspects. n_bad_rates counts the periods with a rate that is wrongly
-- null or non-null, or that has invalid confidence limits. n_read counts the readable reviews.
with grains (grain) as (values ('day'), ('week'), ('month'), ('quarter'), ('all')),

published_rows as (
    select
        *,
        case when grain != 'all' then period_start end as period
    from aspect_sentiment
    where coverage != 'none'
),

daily_counts as (
    select
        app_id,
        aspect_id,
        reviewed_at::date as day,
        count(*) as n_mentions,
        count(*) filter (where polarity = 'positive') as n_positive,
        count(*) filter (where polarity = 'negative') as n_negative,
        count(*) filter (where polarity = 'mixed') as n_mixed
    from review_aspects
    group by all
),

recounts as (
    select
        app_id,
        aspect_id,
        grain,
        case when grain != 'all' then date_trunc(grain, day)::date end as period,
        sum(n_mentions) as n_mentions,
        sum(n_positive) as n_positive,
        sum(n_negative) as n_negative,
        sum(n_mixed) as n_mixed
    from daily_counts cross join grains
    group by all
),

comparisons as (
    select
        coalesce(published_rows.app_id, recounts.app_id) as app_id,
        coalesce(published_rows.aspect_id, recounts.aspect_id) as aspect_id,
        coalesce(published_rows.grain, recounts.grain) as grain,
        any_value(published_rows.kind) as kind,
        sum(published_rows.n_reviews) as n_reviews,
        sum(published_rows.n_mentions) as n_mentions,
        coalesce(sum(recounts.n_mentions), 0) as n_mentions_recounted,
        count(*) filter (
            where published_rows.n_mentions is distinct from coalesce(recounts.n_mentions, 0)
            or published_rows.n_positive != coalesce(recounts.n_positive, 0)
            or published_rows.n_negative != coalesce(recounts.n_negative, 0)
            or published_rows.n_mixed != coalesce(recounts.n_mixed, 0)
        ) as n_periods_that_differ,
        count(*) filter (
            where (published_rows.complaint_rate is null) != (published_rows.n_read = 0)
            or (published_rows.negative_share is null) != (published_rows.n_mentions = 0)
            or published_rows.complaint_rate_low < 0
            or published_rows.complaint_rate_high > 1
            or published_rows.complaint_rate
            not between published_rows.complaint_rate_low and published_rows.complaint_rate_high
            or published_rows.negative_share
            not between published_rows.negative_share_low and published_rows.negative_share_high
        ) as n_bad_rates
    from published_rows
    full join recounts
        on
            published_rows.app_id = recounts.app_id
            and published_rows.aspect_id = recounts.aspect_id
            and published_rows.grain = recounts.grain
            and published_rows.period is not distinct from recounts.period
    group by all
)

select
    comparisons.*,
    coalesce(apps.n_reviews, 0) as n_reviews_recounted
from comparisons
left join apps using (app_id)
