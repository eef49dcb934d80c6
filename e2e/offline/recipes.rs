use penstock::api::parse_manifest;

#[test]
fn each_recipe_is_a_valid_sink() {
    let page = include_str!("../../docs/recipes.md");
    let recipes: Vec<&str> = page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(recipes.len() >= 5);
    for recipe in recipes {
        let manifest = format!(
            "apiVersion: penstock.dev/v1alpha1\nkind: Pipeline\nmetadata: {{name: a}}\nspec:\n  \
             source: {{kafka: {{bootstrapServers: ['a:1'], topics: [t]}}}}\n  sink:\n    {}",
            recipe.replace('\n', "\n    ")
        );
        parse_manifest(manifest.as_bytes()).unwrap_or_else(|error| panic!("{error} in:\n{recipe}"));
    }
}
