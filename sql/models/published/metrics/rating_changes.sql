-- Compares each period (`later`) with the preceding period, whose review totals are in `previous`
-- and whose stars lost are in `earlier`. A review loses 5 - stars, which missing_stars sums. `lost`
-- is the mean stars lost per review, and `gap` its increase. The row with a null aspect_id counts
-- the reviews without a complaint. add_verdicts.sql describes the test columns.
with period_pairs as (
    select
        later.app_id,
        later.app_name,
        later.aspect_id,
        later.aspect_name,
        later.grain,
        later.period_start,
        later.n_reviews as n,
        previous.n_reviews as other_n,
        later.n_complaints,
        zero_if_covered(earlier.n_complaints, previous.coverage) as previous_n_complaints,
        if(later.aspect_id is null, later.n_reviews, later.n_complaints) as k,
        if(later.aspect_id is null, earlier.n_reviews, earlier.n_complaints) as other_k,
        share(earlier.missing_stars, earlier.n_reviews)
        - share(later.missing_stars, later.n_reviews) as rating_change,
        later.lost - earlier.lost as gap,
        gap - combine_margins(earlier.lost_high - earlier.lost, later.lost - later.lost_low) as low,
        gap + combine_margins(earlier.lost - earlier.lost_low, later.lost_high - later.lost)
            as high,
        -- Test the stars lost as a count of events of this size, with the same mean and variance.
        share(later.lost_squares + earlier.lost_squares, later.lost_total + earlier.lost_total)
            as event_size,
        least(coalesce(later.lost_total / event_size, 0), n) as test_k,
        least(coalesce(earlier.lost_total / event_size, 0), other_n) as test_other_k,
        other_n as test_other_n,
        later.is_covered and previous.is_covered as is_covered,
        (later.grain, later.period_start) as family,
        later.coverage,
        later.is_provisional,
        later.is_latest
    from period_stars_lost as later
    inner join period_totals as previous
        on
            later.app_id = previous.app_id
            and later.segment = previous.segment
            and later.grain = previous.grain
            and later.period_start = previous.period_end + 1
    left join period_stars_lost as earlier
        on
            later.app_id = earlier.app_id
            and later.grain = earlier.grain
            and later.aspect_id is not distinct from earlier.aspect_id
            and previous.period_start = earlier.period_start
    where later.grain in ('month', 'quarter')
)

select
    app_id,
    app_name,
    aspect_id,
    aspect_name,
    grain,
    period_start,
    n as n_reviews,
    other_n as previous_n_reviews,
    n_complaints,
    previous_n_complaints,
    rating_change,
    0 - gap as associated_change,
    0 - high as associated_change_low,
    0 - low as associated_change_high,
    q_value,
    verdict,
    if(verdict = 'better', increases.rising_problems, null) as rising_problems,
    coverage,
    is_provisional,
    is_latest
from add_verdicts('period_pairs')
left join increasing_problems as increases using (app_id, aspect_id, grain, period_start)
order by grain, app_id, period_start, aspect_id
