-- The suggestions of the production model: a model's id is the id of the run that fitted it.
select
    aspect_id,
    aspects.aspect_name,
    suggestions.term,
    suggestions.n_clauses,
    -- Omit an example that is no longer in any published review, as after a deletion.
    case
        when suggestions.example in (select review_aspects.evidence from review_aspects)
            then suggestions.example
    end as example
from warehouse.history.synonym_suggestions as suggestions
inner join aspects using (aspect_id)
where suggestions.run_id = getvariable('model_id')
order by aspect_id asc, suggestions.n_clauses desc, suggestions.term asc
