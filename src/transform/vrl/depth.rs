//! Bounds a program's nesting. The compiler and the interpreter recurse, and a stack that overflows ends the process.

use vrl::parser::ast::{
    Assignment, Container, Expr, FunctionCall, IfStatement, Node, Op, Predicate, QueryTarget, RootExpr, Unary,
};

pub(super) const DEEPEST: usize = 200;

/// Where an expression starts that is too deep. A program that does not parse is left to the compiler.
pub(super) fn first_too_deep(source: &str) -> Option<usize> {
    let roots = vrl::parser::parse(source).ok()?.into_iter().filter_map(|root| match root.into_inner() {
        RootExpr::Expr(expression) => Some(expression),
        RootExpr::Error(_) => None,
    });
    let mut level: Vec<Node<Expr>> = roots.collect();
    for _ in 0..DEEPEST {
        level = level.into_iter().flat_map(|node| children(node.into_inner())).collect();
    }
    level.first().map(Node::start)
}

fn children(expression: Expr) -> Vec<Node<Expr>> {
    match expression {
        Expr::Literal(_) | Expr::Variable(_) | Expr::Break(_) => Vec::new(),
        Expr::Container(container) => contents(container.into_inner()),
        Expr::FunctionCall(call) => arguments(call.into_inner()),
        Expr::IfStatement(statement) => {
            let IfStatement { predicate, if_node, else_node } = statement.into_inner();
            let tests = match predicate.into_inner() {
                Predicate::One(test) => vec![*test],
                Predicate::Many(tests) => tests,
            };
            tests.into_iter().chain([if_node].into_iter().chain(else_node).flat_map(Node::into_inner)).collect()
        }
        Expr::Op(operation) => {
            let Op(left, _, right) = operation.into_inner();
            vec![*left, *right]
        }
        Expr::Assignment(assignment) => {
            let (Assignment::Single { expr, .. } | Assignment::Infallible { expr, .. }) = assignment.into_inner();
            vec![*expr]
        }
        Expr::Query(query) => match query.into_inner().target.into_inner() {
            QueryTarget::FunctionCall(call) => arguments(call),
            QueryTarget::Container(container) => contents(container),
            QueryTarget::Internal(_) | QueryTarget::External(_) => Vec::new(),
        },
        Expr::Unary(unary) => {
            let Unary::Not(not) = unary.into_inner();
            vec![*not.into_inner().take().1]
        }
        Expr::Abort(abort) => abort.into_inner().message.map(|message| *message).into_iter().collect(),
        Expr::Return(returned) => vec![*returned.into_inner().expr],
    }
}

fn contents(container: Container) -> Vec<Node<Expr>> {
    match container {
        Container::Group(group) => vec![group.into_inner().into_inner()],
        Container::Block(block) => block.into_inner().into_inner(),
        Container::Array(array) => array.into_inner().into_iter().collect(),
        Container::Object(object) => object.into_inner().into_iter().map(|(_, value)| value).collect(),
    }
}

fn arguments(call: FunctionCall) -> Vec<Node<Expr>> {
    let body = call.closure.into_iter().flat_map(|closure| closure.into_inner().block.into_inner());
    call.arguments.into_iter().map(|argument| argument.into_inner().expr).chain(body).collect()
}
