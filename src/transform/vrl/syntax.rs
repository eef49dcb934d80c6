//! One pass over a parsed program. It bounds the nesting, since the compiler and the interpreter recurse, and puts
//! [guards](super::guards) around the values that VRL would mishandle.

use vrl::parser::ast::{
    Abort, Assignment, Block, Container, Expr, FunctionArgument, FunctionCall, FunctionClosure, Group, Ident,
    IfStatement, Node, Not, Op, Opcode, Predicate, Program, Query, QueryTarget, Return, RootExpr, Unary,
};

use super::guards::Guard;

pub(super) const DEEPEST: usize = 200;

/// The error is where an expression starts that is too deep.
pub(super) fn guarded(program: Program) -> Result<Program, usize> {
    let mut walk = Walk { depth: 0, too_deep: None };
    let root = |root: Node<RootExpr>| {
        root.map(|root| match root {
            RootExpr::Expr(node) => RootExpr::Expr(walk.node(node)),
            error @ RootExpr::Error(_) => error,
        })
    };
    let program = Program(program.into_iter().map(root).collect());
    walk.too_deep.map_or(Ok(program), Err)
}

struct Walk {
    depth: usize,
    too_deep: Option<usize>,
}

impl Walk {
    fn node(&mut self, node: Node<Expr>) -> Node<Expr> {
        if self.depth == DEEPEST {
            self.too_deep.get_or_insert(node.start());
            return node;
        }
        self.depth += 1;
        let node = node.map(|expression| self.expression(expression));
        self.depth -= 1;
        node
    }

    fn boxed(&mut self, mut node: Box<Node<Expr>>) -> Box<Node<Expr>> {
        *node = self.node(*node);
        node
    }

    fn expression(&mut self, expression: Expr) -> Expr {
        match expression {
            leaf @ (Expr::Literal(_) | Expr::Variable(_) | Expr::Break(_)) => leaf,
            Expr::Container(node) => Expr::Container(node.map(|container| self.container(container))),
            Expr::FunctionCall(node) => Expr::FunctionCall(node.map(|call| self.call(call))),
            Expr::IfStatement(node) => {
                Expr::IfStatement(node.map(|IfStatement { predicate, if_node, else_node }| IfStatement {
                    predicate: predicate.map(|predicate| match predicate {
                        Predicate::One(test) => Predicate::One(self.boxed(test)),
                        Predicate::Many(tests) => {
                            Predicate::Many(tests.into_iter().map(|test| self.node(test)).collect())
                        }
                    }),
                    if_node: self.block(if_node),
                    else_node: else_node.map(|block| self.block(block)),
                }))
            }
            Expr::Op(node) => Expr::Op(node.map(|Op(left, code, right)| {
                let guard = match *code {
                    Opcode::Mul => Some(Guard::Factor),
                    Opcode::Add | Opcode::Sub | Opcode::Div => Some(Guard::Term),
                    Opcode::Ge | Opcode::Gt | Opcode::Le | Opcode::Lt => Some(Guard::Compared),
                    _ => None,
                };
                let [left, right] =
                    [left, right].map(|side| Box::new(guard.into_iter().fold(self.node(*side), operand)));
                Op(left, code, right)
            })),
            Expr::Assignment(node) => Expr::Assignment(node.map(|assignment| match assignment {
                Assignment::Single { target, op, expr } => Assignment::Single { target, op, expr: self.boxed(expr) },
                Assignment::Infallible { ok, err, op, expr } => {
                    Assignment::Infallible { ok, err, op, expr: self.boxed(expr) }
                }
            })),
            Expr::Query(node) => Expr::Query(node.map(|Query { target, path }| {
                let target = target.map(|target| match target {
                    QueryTarget::FunctionCall(call) => QueryTarget::FunctionCall(self.call(call)),
                    QueryTarget::Container(container) => QueryTarget::Container(self.container(container)),
                    plain => plain,
                });
                Query { target, path }
            })),
            Expr::Unary(node) => Expr::Unary(node.map(|Unary::Not(not)| {
                Unary::Not(not.map(|not| {
                    let (sign, inner) = not.take();
                    Not::new(sign.span(), self.node(*inner))
                }))
            })),
            Expr::Abort(node) => {
                Expr::Abort(node.map(|abort| Abort { message: abort.message.map(|text| self.boxed(text)) }))
            }
            Expr::Return(node) => Expr::Return(node.map(|returned| Return { expr: self.boxed(returned.expr) })),
        }
    }

    fn block(&mut self, block: Node<Block>) -> Node<Block> {
        block.map(|block| Block(block.into_iter().map(|node| self.node(node)).collect()))
    }

    fn container(&mut self, container: Container) -> Container {
        match container {
            Container::Group(group) => Container::Group(Box::new(group.map(|Group(inner)| Group(self.node(inner))))),
            Container::Block(block) => Container::Block(self.block(block)),
            Container::Array(array) => {
                Container::Array(array.map(|items| items.into_iter().map(|item| self.node(item)).collect()))
            }
            Container::Object(object) => Container::Object(
                object.map(|fields| fields.into_iter().map(|(name, value)| (name, self.node(value))).collect()),
            ),
        }
    }

    fn call(&mut self, call: FunctionCall) -> FunctionCall {
        let guard = Guard::before(&call.ident);
        let argument = |(index, argument): (usize, Node<FunctionArgument>)| {
            argument.map(|FunctionArgument { ident, expr }| {
                let is_value = ident.as_ref().map_or(index == 0, |name| &***name == "value");
                FunctionArgument { expr: guard.filter(|_| is_value).into_iter().fold(self.node(expr), inside), ident }
            })
        };
        let arguments = call.arguments.into_iter().enumerate().map(argument).collect();
        let closure = call.closure.map(|closure| {
            closure.map(|FunctionClosure { variables, block }| FunctionClosure { variables, block: self.block(block) })
        });
        FunctionCall { arguments, closure, ..call }
    }
}

/// Guards the paths and variables that an operand's value can come from. They cannot fail, as an argument must not.
fn operand(node: Node<Expr>, guard: Guard) -> Node<Expr> {
    match node.inner() {
        Expr::Variable(_) => inside(node, guard),
        Expr::Query(query) if matches!(*query.target, QueryTarget::Internal(_) | QueryTarget::External(_)) => {
            inside(node, guard)
        }
        Expr::FunctionCall(call) if call.abort_on_error || &**call.ident == "del" => inside(node, guard),
        _ => node.map(|expression| match expression {
            Expr::Container(container) => Expr::Container(container.map(|container| match container {
                Container::Group(group) => {
                    Container::Group(Box::new(group.map(|Group(inner)| Group(operand(inner, guard)))))
                }
                other => other,
            })),
            Expr::Op(either) if matches!(*either.1, Opcode::Or | Opcode::Err) => {
                Expr::Op(either.map(|Op(left, code, right)| {
                    Op(Box::new(operand(*left, guard)), code, Box::new(operand(*right, guard)))
                }))
            }
            other => other,
        }),
    }
}

fn inside(node: Node<Expr>, guard: Guard) -> Node<Expr> {
    let span = node.span();
    let call = FunctionCall {
        ident: Node::new(span, Ident::new(guard.name())),
        abort_on_error: false,
        arguments: vec![Node::new(span, FunctionArgument { ident: None, expr: node })],
        closure: None,
    };
    Node::new(span, Expr::FunctionCall(Node::new(span, call)))
}
